import math
from unittest import mock

import pytest
import torch
from torch.nn import Parameter

from recon.kernels import use_backend
from recon.optim import MaskedAdam, PerPointAdam, confidence_to_lr

both = pytest.mark.parametrize("kind", [MaskedAdam, PerPointAdam])


def zeros_with_grad(*shape, grad=1.0):
    """Adam's first step moves each element by its rate, against the gradient's sign."""
    param = Parameter(torch.zeros(shape))
    param.grad = torch.ones(shape) * torch.as_tensor(grad)
    return param


def assert_moved(param, distances):
    torch.testing.assert_close(-param.data, torch.as_tensor(distances, dtype=param.dtype).expand_as(param))


def test_per_lr_and_f_per_lr_serve_every_parameter_of_their_shape(backend):
    params = [zeros_with_grad(size) for size in (3, 3, 2, 4)]
    optimizer = MaskedAdam(params, lr=1.0)
    optimizer.set_pervoxel_lr(torch.tensor([0, 2, 8]))
    optimizer.f_per_lr = torch.tensor([3.0, 5.0])
    optimizer.step()
    for param, distances in zip(params, ([0, 0.25, 1], [0, 0.25, 1], [3, 5], 1), strict=True):
        assert_moved(param, distances)


def test_the_mask_and_the_rate_work_together(backend):
    optimizer = MaskedAdam([param := zeros_with_grad(3)], lr=1.0, skip_zero_grad=True)
    optimizer.set_pervoxel_lr(torch.tensor([1, 2, 4]))
    optimizer.step()
    param.grad[1] = 0
    optimizer.step()
    assert_moved(param, [0.5, 0.5, 2])


@pytest.mark.parametrize(
    ("shape", "count_shape", "spread"),
    [((6, 2), (6,), (6, 1)), ((6, 2), (6, 1), (6, 1)), ((1, 2, 1, 2, 3), (1, 2, 3), (1, 1, 1, 2, 3))],
)
def test_a_bound_rate_is_broadcast_and_serves_no_other(shape, count_shape, spread, backend):
    other, param, count = zeros_with_grad(*shape), zeros_with_grad(*shape), torch.arange(6)
    optimizer = MaskedAdam([other, param], lr=1.0)
    optimizer.set_pervoxel_lr(count.view(count_shape), param=param)
    optimizer.step()
    assert_moved(param, count.view(spread) / 5)
    assert_moved(other, 1)


@pytest.mark.parametrize("count", [[0, 0], [-1, 2], [1, math.nan], [1, math.inf], [1, 2, 3], [[1, 2]]])
def test_bad_counts(count):
    optimizer = MaskedAdam([param := zeros_with_grad(2)])
    for target in (None, param):
        with pytest.raises(ValueError, match="count"):
            optimizer.set_pervoxel_lr(torch.tensor(count), param=target)


@pytest.mark.parametrize(
    ("rate", "error"),
    [([1.0] * 3, TypeError), (torch.ones(3), ValueError), (torch.ones(3, 1, device="meta"), ValueError)],
)
def test_a_bad_per_point_lr_stops_the_step_before_anything_moves(rate, error):
    first = zeros_with_grad(3, 2)
    optimizer = PerPointAdam([{"params": first}, {"params": zeros_with_grad(3, 2), "per_point_lr": rate}])
    with pytest.raises(error, match="per_point_lr"):
        optimizer.step()
    assert not first.any()


@pytest.mark.parametrize("skip", [False, True])
def test_only_points_with_a_wholly_zero_gradient_are_skipped(skip, backend):
    optimizer = PerPointAdam([param := zeros_with_grad(2, 2)], lr=1.0, skip_zero_grad=skip)
    optimizer.step()
    before, param.grad = param.clone(), torch.tensor([[0.0, 0.0], [0.0, 1.0]])
    optimizer.step()
    assert (param != before).tolist() == [[not skip] * 2, [True] * 2]


def adapted(mode, norms, rates=(2.0, 2.0, 2.0, 2.0), visible=None, **options):
    param = zeros_with_grad(4, 2, grad=torch.tensor(norms)[:, None] * torch.tensor([0.6, 0.8]))
    rate = torch.tensor(rates)[:, None]
    optimizer = PerPointAdam([{"params": param, "per_point_lr": rate}], lr=1.0, adapt_lr=mode, **options)
    optimizer.step(visible=visible, clear_grad=True)
    assert param[0, 0].item() == pytest.approx(-rates[0], rel=1e-2)
    return rate[:, 0].tolist()


def test_adapt_lr_by_magnitude(backend):
    expected = [2 * (0.99 + 0.02 / (1 + math.exp(-norm))) for norm in (1, 3)]
    assert adapted("magnitude", [1.0, 3.0, 0.0, math.nan]) == pytest.approx([*expected, 2, 2])
    assert adapted("magnitude", [9.0] * 4, (2.0, 3.0, 1.0, 0.1), lr_bounds=(1.5, 3)) == pytest.approx(
        [2.02, 3, 1.5, 1.5], rel=1e-4
    )


@pytest.mark.parametrize("scale", [1.0, 1e-4])
@pytest.mark.parametrize("visible", [torch.tensor([2, 0, 1]), torch.tensor([True, True, True, False])])
def test_adapt_lr_relative_to_the_other_visible_points(scale, visible, backend):
    found = adapted("relative", [scale * norm for norm in (9.0, 3.0, 1.0, 500.0)], visible=visible)
    assert found == pytest.approx([2 * 1.005, 2, 2 * 0.995, 2])  # sigmoid(±log 3) is 3/4 and 1/4


@pytest.mark.parametrize("visible", [torch.tensor([2, 0, 2, 1]), torch.tensor([True, True, True, False])])
def test_adapt_lr_is_the_same_without_gathering_as_on_a_gpu(visible):
    expected = adapted("relative", [9.0, 3.0, 1.0, 500.0], visible=visible, weight_decay=0.1)
    with use_backend("reference"), mock.patch.object(torch.Tensor, "is_cpu", False):
        found = adapted("relative", [9.0, 3.0, 1.0, 500.0], visible=visible, weight_decay=0.1)
    assert found == pytest.approx(expected)


@both
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_visible_rows_of_transposed_and_half_tensors(kind, dtype, backend):
    param = Parameter(torch.zeros(3, 4, dtype=dtype).T)
    param.grad = torch.ones(4, 6, dtype=dtype)[:, ::2]
    optimizer = kind([param], lr=1.0, per_row_steps=True)
    optimizer.step(visible=torch.tensor([3, -1, 1]), assume_distinct=True, clear_grad=True)
    assert_moved(param, [[0], [1], [0], [1]])
    assert optimizer.state[param]["row_steps"].tolist() == [0, 1, 0, 1]
    assert param.grad[:, 0].tolist() == [1, 0, 1, 0]


def test_confidence_to_lr():
    rates = confidence_to_lr(torch.tensor([-50.0, 0.0, 50.0]))
    torch.testing.assert_close(rates, torch.tensor([[100.0], [50.5], [1.0]]))


@both
@pytest.mark.parametrize(
    "visible",
    [torch.tensor([False, True, False, True]), torch.tensor([3, 1]).int(), torch.tensor([1, 3, 3, 1] * 300)],
)
def test_visible_rows_step_once_and_alone(kind, visible, backend):
    params = [zeros_with_grad(4, 3), zeros_with_grad(4, 1)]
    optimizer = kind(params, lr=1.0, per_row_steps=True)
    optimizer.step(visible=visible, clear_grad=True)
    for param in params:
        assert_moved(param, [[0], [1], [0], [1]])
        assert optimizer.state[param]["row_steps"].tolist() == [0, 1, 0, 1]
        assert param.grad[:, 0].tolist() == [1, 0, 1, 0]


@both
def test_visible_by_parameter(kind, backend):
    grid, network = zeros_with_grad(3, 2), zeros_with_grad(5)
    optimizer = kind([grid, network], lr=1.0)
    with pytest.raises(ValueError, match="differ in their number of rows"):
        optimizer.step(visible=torch.tensor([2]))
    optimizer.step(visible={grid: torch.tensor([2])})
    assert_moved(grid, [[0], [0], [1]])
    assert_moved(network, 1)


@pytest.mark.parametrize(
    ("visible", "error"),
    [
        (torch.tensor([0, 4]), IndexError),
        (torch.tensor([-1]), IndexError),
        (torch.tensor([True] * 5), ValueError),
        (torch.tensor([[1]]), ValueError),
        (torch.tensor([1.0]), TypeError),
        ([1], TypeError),
        ({torch.zeros(4): torch.tensor([1])}, ValueError),
    ],
)
def test_bad_visible(visible, error, backend):
    with pytest.raises(error, match="visible"):
        MaskedAdam([param := zeros_with_grad(4, 2)]).step(visible=visible)
    assert not param.any()


@pytest.mark.parametrize(
    ("per_row_steps", "distance"), [(True, 1.0), (False, 0.1 * (1 - 0.999**100) ** 0.5 / 0.001**0.5)]
)
def test_a_row_first_seen_at_step_100(per_row_steps, distance, backend):
    optimizer = PerPointAdam([param := zeros_with_grad(2, 1)], lr=1.0, per_row_steps=per_row_steps)
    for step in range(100):
        optimizer.step(visible=torch.tensor([True, step == 99]))
    assert -param[1].item() == pytest.approx(distance, rel=1e-4)


def test_a_masked_row_counts_only_the_steps_that_touch_it(backend):
    param = zeros_with_grad(2, 2, grad=[[0.0, 1.0], [0.0, 0.0]])
    optimizer = MaskedAdam([param], skip_zero_grad=True, per_row_steps=True)
    optimizer.step()
    assert optimizer.state[param]["row_steps"].tolist() == [1, 0]


@pytest.mark.parametrize("key", ["exp_avg", "exp_avg_sq", "row_steps", "rate"])
def test_state_of_another_size_never_reaches_a_kernel(key, backend):
    optimizer = MaskedAdam([param := zeros_with_grad(5, 2)], per_row_steps=True)
    optimizer.set_pervoxel_lr(torch.ones(5), param=param)
    optimizer.step()
    optimizer.state[param][key] = optimizer.state[param][key][:3]
    with pytest.raises(ValueError, match="does not fit"):
        optimizer.step()


def test_takes_over_from_torchs_adam():
    theirs = torch.optim.Adam([param := zeros_with_grad(3, 2)], lr=1.0)
    theirs.step()
    ours = PerPointAdam([param], per_row_steps=True)
    ours.load_state_dict(theirs.state_dict())
    ours.step()
    assert_moved(param, 2)
    assert ours.state[param]["row_steps"].tolist() == [2, 2, 2]


@pytest.mark.parametrize("listed", [1, 5, 64, 3000])
def test_any_list_steps_exactly_its_rows(listed):
    rows = torch.cat(
        [torch.randint(1000, (listed,), generator=torch.Generator().manual_seed(0)), torch.tensor([63, 999])]
    )
    MaskedAdam([param := zeros_with_grad(1000)], lr=1.0).step(visible=rows)
    assert_moved(param, torch.zeros(1000).index_fill_(0, rows, 1))


def test_a_tensor_large_enough_for_huge_pages_keeps_its_values():
    param = Parameter(torch.arange(2.0**21))
    param.grad = torch.ones_like(param)
    MaskedAdam([param], lr=1.0).step()
    torch.testing.assert_close(param.data, torch.arange(2.0**21) - 1)
