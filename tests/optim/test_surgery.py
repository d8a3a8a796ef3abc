"""Other code replaces parameters and edits their state, in the two ways that splatting code does."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import Parameter

from recon.optim import Lookahead, MaskedAdam, PerPointAdam, RatedStrategy, keep_rows

NONE = torch.tensor([], dtype=torch.int64)
each_style = pytest.mark.parametrize("style", ["all state", "moments alone"])


def replace(optimizer, values, edit, style, group=0):
    group = optimizer.param_groups[group]
    state = optimizer.state.pop(group["params"][0], {})
    for key in state:
        if key.startswith("exp_avg") or (style == "all state" and key != "step"):
            state[key] = edit(state[key])
    group["params"][0] = param = Parameter(values.detach())
    optimizer.state[param] = state
    return param


def densify(optimizer, kept, cloned, style, moved=0.0, group=0):
    """Keeps some rows and appends copies of others, whose state is zeros of the default dtype."""
    (old,) = optimizer.param_groups[group]["params"]
    values = torch.cat([old[kept], old[cloned] + moved])
    return replace(
        optimizer,
        values,
        lambda x: torch.cat([x[kept], torch.zeros(len(cloned), *x.shape[1:])]),
        style,
        group,
    )


def step(optimizer, visible=None):
    for group in optimizer.param_groups:
        for param in group["params"]:
            param.grad = torch.randn_like(param)
    optimizer.step(visible=visible)


def with_rates(kind, rates, **options):
    torch.manual_seed(0)
    param = Parameter(torch.randn(len(rates), 3))
    if kind == "per_point_lr":
        return PerPointAdam([{"params": param, "per_point_lr": rates[:, None]}], lr=1.0, **options)
    optimizer = MaskedAdam([param], lr=1.0, **options)
    if kind == "bound":
        optimizer.set_pervoxel_lr(rates, param=param)
    else:
        optimizer.set_pervoxel_lr(rates[:, None].expand(-1, 3))
    return optimizer


def rates_of(optimizer):
    saved = optimizer.state_dict()
    places = (
        saved["param_groups"][0].get("per_point_lr"),
        saved.get("per_lr"),
        saved["state"].get(0, {}).get("rate"),
    )
    return next(rate for rate in places if rate is not None)[:, 0]


@each_style
@pytest.mark.parametrize("kind", ["per_point_lr", "bound", "per_lr"])
@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(
    kept=st.lists(st.integers(0, 5), unique=True).filter(any),
    cloned=st.lists(st.integers(0, 5), max_size=4),
    moved=st.sampled_from([0.0, 0.5]),
)
def test_rates_and_counts_follow_their_rows(style, kind, kept, cloned, moved):
    rates, kept, cloned = torch.arange(6) / 5, torch.tensor(kept), torch.tensor(cloned).long()
    optimizer = with_rates(kind, rates, per_row_steps=True)
    for count in range(6):
        step(optimizer, torch.arange(6) > count)  # row i takes i steps
    param = densify(optimizer, kept, cloned, style, moved)
    before = param.detach().clone()
    step(optimizer)
    new_rates = torch.ones(len(cloned)) if moved else rates[cloned]
    assert torch.equal(rates_of(optimizer), torch.cat([rates[kept], new_rates]))
    assert optimizer.state[param]["row_steps"].tolist() == (kept + 1).tolist() + [1] * len(cloned)
    distances = (param.detach() - before)[len(kept) :].abs()
    torch.testing.assert_close(distances, new_rates[:, None].expand(-1, 3), atol=1e-3, rtol=0)


@each_style
@pytest.mark.parametrize("kind", ["per_point_lr", "bound"])
def test_a_reset_keeps_the_rates_and_restarts_the_counts(style, kind):
    step(optimizer := with_rates(kind, rates := torch.arange(4) / 3, per_row_steps=True))
    param = replace(optimizer, optimizer.param_groups[0]["params"][0].clamp(max=0), torch.zeros_like, style)
    step(optimizer)
    assert torch.equal(rates_of(optimizer), rates)
    assert optimizer.state[param]["row_steps"].tolist() == [1] * 4


@pytest.mark.parametrize("stepped", [False, True])
@pytest.mark.parametrize("then", ["copy", "save", "keep_rows"])
def test_surgery_is_followed_before_the_next_step_too(stepped, then):
    optimizer = with_rates("per_point_lr", torch.tensor([1.0, 2, 3]))
    if stepped:
        step(optimizer)
    params = {"x": densify(optimizer, torch.tensor([2, 0]), torch.tensor([1]), "moments alone")}
    if then == "keep_rows":
        keep_rows(optimizer, params, torch.arange(3))
    assert rates_of(copy.deepcopy(optimizer) if then == "copy" else optimizer).tolist() == [3, 1, 2]


def test_assigning_data_is_surgery_too():
    step(optimizer := with_rates("per_point_lr", torch.tensor([1.0, 2, 3])))
    ((param, state),) = optimizer.state.items()
    param.data = param.data.flip(0)
    state.update(exp_avg=state["exp_avg"].flip(0), exp_avg_sq=state["exp_avg_sq"].flip(0))
    assert rates_of(optimizer).tolist() == [3, 2, 1]


@pytest.mark.parametrize("how", ["assigned", "in place", "set_pervoxel_lr"])
def test_a_rate_that_the_caller_has_renewed_is_left_alone(how):
    kind = "bound" if how == "set_pervoxel_lr" else "per_point_lr"
    step(optimizer := with_rates(kind, torch.tensor([1.0, 2, 3])))
    param, new = (
        densify(optimizer, torch.tensor([2, 0]), torch.tensor([1]), "all state"),
        torch.tensor([1, 0.5, 0]),
    )
    if how == "assigned":
        optimizer.param_groups[0]["per_point_lr"] = new[:, None]
    elif how == "in place":
        optimizer.param_groups[0]["per_point_lr"][:, 0] = new
    else:
        optimizer.set_pervoxel_lr(new, param=param)
    assert rates_of(optimizer).tolist() == [1, 0.5, 0]


@each_style
def test_rows_that_cannot_be_told_apart_fail_loudly_until_a_rate_is_assigned(style):
    optimizer = PerPointAdam([{"params": Parameter(torch.zeros(3, 2)), "per_point_lr": torch.rand(3, 1)}])
    step(optimizer, NONE)
    param = densify(optimizer, torch.tensor([1, 2]), torch.tensor([1]), style)
    for _ in range(2):
        with pytest.raises(RuntimeError, match=r"per_point_lr cannot follow.*RatedStrategy"):
            step(optimizer)
    optimizer.param_groups[0]["per_point_lr"] = torch.ones(3, 1)
    step(optimizer)
    assert param.all()


def test_a_parameter_that_can_be_told_apart_serves_those_that_share_its_rate():
    rates = torch.tensor([[1.0], [2], [3]])
    optimizer = PerPointAdam(
        [{"params": Parameter(x), "per_point_lr": rates} for x in (0 * rates, 1 * rates)]
    )
    for group in range(2):
        densify(optimizer, torch.tensor([2]), torch.tensor([0]), "moments alone", group=group)
    assert rates_of(optimizer).tolist() == [3, 1]
    assert optimizer.param_groups[0]["per_point_lr"] is optimizer.param_groups[1]["per_point_lr"]


def test_a_padded_rate_freezes_no_clone_even_if_its_parent_is_in_doubt():
    optimizer = MaskedAdam([param := Parameter(torch.zeros(2, 1))], lr=0.0)
    optimizer.set_pervoxel_lr(torch.tensor([1, 2]), param=param)
    step(optimizer)
    densify(optimizer, torch.tensor([1, 0]), torch.tensor([0]), "all state")
    assert rates_of(optimizer).tolist() == [1, 0.5, 1]


def test_a_bound_rate_zeroed_in_place_fails_loudly():
    step(optimizer := with_rates("bound", torch.ones(3)))
    (param,) = optimizer.param_groups[0]["params"]
    replace(optimizer, param, lambda x: x.index_fill_(0, torch.tensor([1]), 0), "all state")
    with pytest.raises(RuntimeError, match="would freeze them"):
        step(optimizer)


@each_style
def test_lookahead_does_not_pull_new_rows_towards_zero(style):
    optimizer = Lookahead(PerPointAdam([Parameter(torch.full((2, 1), 9.0))], lr=0.01), k=2)
    for number in range(8):
        step(optimizer)
        if number == 4:
            param = densify(optimizer, torch.tensor([1]), torch.tensor([0, 1]), style)
    assert (param - 9).abs().max() < 0.2


class CloneAndPrune:
    """Is called as gsplat's strategies are, and edits all parameters and all their state as they do."""

    def initialize_state(self):
        return {}

    def step_post_backward(self, params, optimizers, state, step, info, packed=False):
        if step == 1:
            kept, cloned = torch.tensor([0, 1, 3]), torch.tensor([3])
            for name, old in list(params.items()):
                if name in optimizers:
                    params[name] = densify(optimizers[name], kept, cloned, "all state", moved=0.1)
                else:
                    params[name] = Parameter(old[torch.cat([kept, cloned])], requires_grad=False)


@pytest.mark.parametrize("kind", [PerPointAdam, MaskedAdam])
@pytest.mark.parametrize("packed", [False, True])
def test_a_rated_strategy_boosts_children_and_points_that_are_rarely_seen(kind, packed):
    params = torch.nn.ParameterDict({"means": torch.randn(4, 3), "opacities": torch.zeros(4)})
    optimizers = {name: kind([param], lr=1.0, per_row_steps=True) for name, param in params.items()}
    optimizers["means"] = PerPointAdam(
        [{"params": params["means"], "per_point_lr": torch.tensor([[1.0], [2], [3], [5]])}]
    )
    strategy = RatedStrategy(CloneAndPrune(), memory=10)
    state = strategy.initialize_state()

    def take(number, seen):
        info = (
            {"gaussian_ids": seen.nonzero()[:, 0]}
            if packed
            else {"radii": seen.int()[None, :, None].repeat(1, 1, 2)}
        )
        strategy.step_post_backward(params, optimizers, state, number, info, packed=packed)
        for optimizer in optimizers.values():
            step(optimizer)
        return rates_of(optimizers["means"]).tolist()

    assert take(0, torch.zeros(4)) == [1, 2, 3, 5]
    parent = params["opacities"][3].item()
    assert take(1, torch.zeros(4)) == [1, 2, 6, 6]  # 5 × 1.3, but at most 6
    assert list(params) == ["means", "opacities"]
    assert abs(params["opacities"][3].item() - parent - 0.1) == pytest.approx(6, abs=0.01)  # a first step
    for number in range(2, 400):
        rates = take(number, torch.tensor([1, number % 4 == 0, 1, 0]))
    assert rates == pytest.approx([1, 1.85, 1, 6], abs=0.05)  # the second is seen when its visibility is 0.29


def test_a_rated_strategy_needs_an_optimizer_with_rates():
    params = {"means": Parameter(torch.zeros(2, 3))}
    with pytest.raises(TypeError, match="PerPointAdam"):
        RatedStrategy(CloneAndPrune()).step_post_backward(
            params, {"means": torch.optim.Adam(params.values())}, {}, 0, {}
        )
