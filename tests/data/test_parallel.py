import threading
from itertools import count

import pytest

from recon.data.parallel import in_parallel, reading_threads


def test_results_keep_their_order_when_a_later_item_finishes_first():
    second_is_done = threading.Event()

    def work(item):
        if item == 0:
            assert second_is_done.wait(60)
        second_is_done.set()
        return -item

    assert list(in_parallel(work, range(50))) == [-item for item in range(50)]


def test_endless_items_are_taken_only_a_little_ahead():
    items = count()
    results = in_parallel(abs, items)
    assert [next(results) for _ in range(5)] == [0, 1, 2, 3, 4]
    results.close()
    assert next(items) <= 5 + 2 * reading_threads()


def test_an_error_comes_in_its_place():
    results = in_parallel(lambda item: 1 / item, [2, 1, 0, 4])
    assert [next(results), next(results)] == [0.5, 1]
    with pytest.raises(ZeroDivisionError):
        next(results)
