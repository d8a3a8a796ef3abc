import pytest
import torch

from recon.training.recent_losses import MOST_KEPT, RecentLosses


@pytest.mark.parametrize("steps", [1, MOST_KEPT, MOST_KEPT + 1, 1000])
def test_the_mean_covers_the_whole_interval(steps):
    losses = RecentLosses()
    for value in torch.arange(float(steps)):
        losses.add({"loss": value})
    assert losses.steps == steps
    assert losses.means()["loss"] == pytest.approx((steps - 1) / 2, abs=steps // MOST_KEPT / 2)


def test_a_loss_counts_only_where_it_is_there_and_finite():
    losses = RecentLosses()
    for step in ({"a": 1.0}, {"a": 3.0, "b": 5.0}, {"a": torch.inf, "c": torch.nan}):
        losses.add({name: torch.tensor(value) for name, value in step.items()})
    assert losses.means() == {"a": 2, "b": 5}
