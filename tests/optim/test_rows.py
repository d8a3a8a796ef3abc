import pytest
import torch
from torch import nn
from torch.nn.functional import interpolate

from recon.optim import (
    MaskedAdam,
    PerPointAdam,
    append_rows,
    clone_rows,
    keep_rows,
    resample_grid,
    reset_rows,
)


def step(optimizers, params):
    """Each row's gradient follows from the row alone, so it learns the same wherever it stands."""
    for param in params.values():
        param.grad = param.detach().sin()
    for optimizer in optimizers:
        optimizer.step()


def cloud(kind):
    torch.manual_seed(0)
    params = nn.ParameterDict({"means": torch.randn(5, 3), "opacity": torch.randn(5, 1)})
    rate = torch.arange(1.0, 6.0)[:, None]
    if kind == "per point":
        groups = [{"params": [param], "per_point_lr": rate} for param in params.values()]
        optimizers = [PerPointAdam(groups, lr=0.1, per_row_steps=True)]
    elif kind == "masked":
        optimizers = [masked := MaskedAdam(params.values(), lr=0.1, per_row_steps=True)]
        masked.set_pervoxel_lr(rate.expand(5, 3))
        masked.set_pervoxel_lr(rate, param=params["opacity"])
    else:
        optimizers = [torch.optim.Adam([param], lr=0.1, amsgrad=True) for param in params.values()]
    step(optimizers, params)
    return optimizers, params


each_kind = pytest.mark.parametrize("kind", ["per point", "masked", "torch"])


@each_kind
@pytest.mark.parametrize(
    ("change", "rows", "origins"),
    [
        (keep_rows, [True, False, False, True, True], [0, 3, 4]),
        (keep_rows, [4, 4, 0], [4, 4, 0]),
        (keep_rows, [False] * 5, []),
        (clone_rows, [3, 1], [0, 1, 2, 3, 4, 3, 1]),
    ],
)
def test_rows_go_on_learning_as_if_nothing_had_happened(kind, change, rows, origins):
    (optimizers, params), (untouched_optimizers, untouched) = cloud(kind), cloud(kind)
    change(optimizers, params, torch.tensor(rows))
    for _ in range(2):
        step(optimizers, params)
        step(untouched_optimizers, untouched)
    for name in params:
        torch.testing.assert_close(params[name], untouched[name][origins])
    assert sum(len(optimizer.state) for optimizer in optimizers) == 2


def test_clones_are_boosted_once_and_the_rate_stays_shared():
    (optimizer,), params = cloud("per point")
    clone_rows(optimizer, params, torch.tensor([1]), boost=3.0)
    first, second = (group["per_point_lr"] for group in optimizer.param_groups)
    assert first is second
    assert first[:, 0].tolist() == [1, 2, 3, 4, 5, 6]


@each_kind
def test_appended_rows_start_afresh(kind):
    optimizers, params = cloud(kind)
    before = optimizers[0].state[params["means"]]["exp_avg"]
    append_rows(
        optimizers,
        params,
        {"means": torch.ones(2, 3), "opacity": torch.ones(2, 1)},
        rate=torch.tensor([2, 3]),
    )
    assert torch.equal(
        optimizers[0].state[params["means"]]["exp_avg"], torch.cat([before, torch.zeros(2, 3)])
    )
    step(optimizers, params)
    if kind != "torch":
        for param in params.values():
            torch.testing.assert_close(param[5:, 0], torch.tensor([0.8, 0.7]))


def test_reset_zeroes_moments_and_counts_only():
    (optimizer,), params = cloud("masked")
    before = params["opacity"].clone()
    reset_rows(optimizer, {"opacity": params["opacity"]}, torch.tensor([1]))
    state = optimizer.state[params["opacity"]]
    for key in ("exp_avg", "exp_avg_sq", "row_steps"):
        assert (state[key].flatten() == 0).tolist() == [False, True, False, False, False]
    assert state["rate"].all() and optimizer.state[params["means"]]["exp_avg"].all()
    assert torch.equal(params["opacity"], before)


def test_a_refused_resize_changes_nothing():
    (optimizer,), params = cloud("per point")
    means = params["means"]
    with pytest.raises(ValueError, match="opacity"):
        append_rows(optimizer, params, {"means": torch.ones(2, 3), "opacity": torch.ones(2, 2)})
    with pytest.raises(IndexError):
        keep_rows(optimizer, params, torch.tensor([5]))
    with pytest.raises(ValueError, match="mask"):
        keep_rows(optimizer, params, torch.tensor([True]))
    assert params["means"] is means is optimizer.param_groups[0]["params"][0]
    assert len(optimizer.state[means]["exp_avg"]) == len(optimizer.param_groups[0]["per_point_lr"]) == 5


def test_a_rate_is_not_taken_from_a_parameter_that_was_left_out():
    params = {"means": nn.Parameter(torch.ones(5, 3)), "scales": nn.Parameter(torch.ones(5, 3))}
    optimizer = PerPointAdam([{"params": list(params.values()), "per_point_lr": torch.ones(5, 1)}])
    with pytest.raises(ValueError, match="per_point_lr"):
        keep_rows(optimizer, {"means": params["means"]}, torch.tensor([1]))


def test_parameters_of_another_optimizer_are_refused():
    (optimizer,), params = cloud("per point")
    with pytest.raises(ValueError, match="not in the optimizer"):
        keep_rows(optimizer, {"means": nn.Parameter(params["means"].detach())}, torch.tensor([1]))


def test_resampling_a_channel_first_grid():
    def upsample(grid):
        return interpolate(grid, size=(4, 4, 4), mode="trilinear", align_corners=True)

    torch.manual_seed(0)
    params = {
        name: nn.Parameter(torch.randn(1, size, 2, 2, 2)) for name, size in (("density", 1), ("color", 3))
    }
    optimizer, count = MaskedAdam(params.values(), per_row_steps=True), torch.arange(8.0).view(1, 1, 2, 2, 2)
    optimizer.set_pervoxel_lr(count)
    optimizer.set_pervoxel_lr(count, param=params["color"])
    step([optimizer], params)
    color, before = params["color"], dict(optimizer.state[params["color"]])
    resample_grid(optimizer, params, upsample)
    after = optimizer.state[params["color"]]
    assert torch.equal(params["color"], upsample(color))
    assert all(torch.equal(after[key], upsample(before[key])) for key in ("exp_avg", "exp_avg_sq", "rate"))
    assert torch.equal(optimizer.per_lr, upsample(count / 7))
    step([optimizer], params)
    assert after["row_steps"].tolist() == [2]


@pytest.mark.parametrize(
    "change",
    [keep_rows, clone_rows, reset_rows, lambda optimizers, _, rows: optimizers[0].step(visible=rows)],
    ids=["keep", "clone", "reset", "step"],
)
def test_a_mask_of_bytes_is_a_mask(change):
    def outcome(rows):
        optimizers, params = cloud("per point")
        change(optimizers, params, rows)
        step(optimizers, params)
        return params["means"].tolist()

    mask = torch.tensor([0, 0, 1, 255, 0], dtype=torch.uint8)
    assert outcome(mask) == outcome(mask != 0)
    with pytest.raises(ValueError, match="mask"):
        outcome(mask[:3])
