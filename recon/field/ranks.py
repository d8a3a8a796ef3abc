"""The processes that train one scene together."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from torch import Tensor

T = TypeVar("T")


class Ranks:
    """One process, with nothing to exchange. Every rank must make the same calls in the same order."""

    rank = 0
    size = 1

    def sum(self, tensor: Tensor) -> None:
        """Replaces `tensor` by its sum over the ranks, with the same bits on each."""

    def sum_rows(self, rows: Tensor, tensors: Sequence[Tensor]) -> Tensor:
        """`sum` for tensors that are zero outside this rank's `rows` (int64, distinct); sends only those.

        A row of -1 is padding, in `rows` and in the result.

        Returns the union of all ranks' rows, in the same order on each.
        """
        return rows

    def passed(self, compute: Callable[[], T], source: int, target: int) -> T | None:
        """The rank `source` computes tensors and plain values, and only `target` gets them."""
        return compute() if self.rank == source == target else None

    def hand_in(self, *running_sums: Tensor) -> None:
        """Moves every rank's part of these sums to rank 0, whose state is the one that is saved."""
        for tensor in running_sums:
            self.sum(tensor)
        self.leave_to_first(*running_sums)

    def leave_to_first(self, *running_sums: Tensor) -> None:
        """Zeroes them on all other ranks, so that what every rank has loaded counts once."""
        if self.rank > 0:
            for tensor in running_sums:
                tensor.zero_()
