import copy
import io

import pydantic
import pytest
import torch

from recon.errors import InputError
from recon.field.optimizer_settings import OptimizerSettings
from recon.learning.optimizer import FieldOptimizer
from recon.optim.factory import CHOICES

each_choice = pytest.mark.parametrize("name", list(CHOICES))
with_rates = pytest.mark.parametrize("name", ["MaskedAdam", "PerPointAdam"])


def build(params=None, **settings):
    params = params or {"means": torch.zeros(6, 3), "color": torch.zeros(6, 5)}
    rates = {"means": 1.0, "color": 0.5}
    return FieldOptimizer(
        params, rates, OptimizerSettings(**settings), "PerPointAdam", eps=1e-15, per_row_steps=True
    )


def train(optimizer, steps):
    for step in steps:
        generator = torch.Generator().manual_seed(step)
        for param in optimizer.params.values():
            param.grad += torch.randn(param.shape, generator=generator)
        rows = torch.randperm(6, generator=generator)[:4]
        optimizer.step(dict.fromkeys(["means", "color"][: 1 + step % 2], rows))


@each_choice
def test_only_the_named_rows_move_and_lose_their_gradients(name):
    optimizer = build({"means": torch.ones(6, 3), "color": torch.ones(6, 5)}, name=name, weight_decay=0.1)
    means, color = optimizer.params.values()
    for rows in ([], [4, -1, 1], [1]):
        means.grad.fill_(1)[1, 0] = torch.nan
        color.grad += 1
        optimizer.step({"means": torch.tensor(rows, dtype=torch.int64)})
    assert (means[:, 1] != 1).tolist() == [False, True, False, False, True, False]
    assert means.isfinite().all()
    assert means.grad[:, 0].tolist() == [1, 0, 1, 1, 1, 1]
    assert (color == 1).all() and (color.grad == 3).all()


@with_rates
def test_multipliers_are_shared_not_copied_and_follow_their_rows(name, backend):
    optimizer, multipliers = build(name=name), torch.ones(6, 1)
    optimizer.set_multipliers(["means", "color"], multipliers)
    multipliers *= torch.arange(6)[:, None]
    optimizer.params["color"].grad += 1
    optimizer.scale_rate("color", 0.1)
    optimizer.select(torch.tensor([5, 2, 2]))
    assert optimizer.multipliers("means") is optimizer.multipliers("color")
    optimizer.step({"color": torch.arange(3)})
    torch.testing.assert_close(optimizer.params["color"][:, 0], -0.05 * torch.tensor([5.0, 2, 2]))
    assert optimizer.rates() == {"means": 1.0, "color": 0.05}


@with_rates
def test_view_counts_become_rates_and_are_resampled(name):
    optimizer = build(name=name)
    optimizer.set_view_counts(["means"], torch.tensor([0, 1, 2, 4, 4, 8])[:, None])
    train(optimizer, range(2))
    before = copy.deepcopy(optimizer.state_dict()["params"]["color"]["state"])
    optimizer.resample(lambda rows: rows.repeat_interleave(2, 0))
    assert optimizer.multipliers("means")[::2, 0].tolist() == [0, 0.125, 0.25, 0.5, 0.5, 1]
    assert optimizer.multipliers("color") is None
    after = optimizer.state_dict()["params"]["color"]["state"]
    assert all(torch.equal(after[key][1::2], before[key]) for key in ("exp_avg", "exp_avg_sq", "row_steps"))
    assert torch.equal(optimizer.params["color"].grad, torch.zeros(12, 5))


def test_shared_multipliers_adapt_once_a_step():
    optimizer = build(adapt_lr="magnitude")
    optimizer.set_multipliers(["color", "means"], torch.ones(6, 1))
    optimizer.load_state_dict(optimizer.state_dict())
    optimizer.params["color"].grad += 100
    optimizer.params["means"].grad += 1e-3
    optimizer.step(dict.fromkeys(optimizer.params, torch.tensor([0])))
    assert optimizer.multipliers("means")[:2, 0].tolist() == pytest.approx([1.01, 1])


def test_a_choice_without_rates_says_so_once(caplog):
    optimizer = build(name="adam")
    optimizer.set_multipliers(["means"], torch.ones(6, 1))
    optimizer.set_view_counts(["color"], torch.ones(6, 1))
    assert caplog.text.count("cannot carry") == 1
    assert optimizer.multipliers("means") is None


@each_choice
def test_no_rows_at_all(name):
    optimizer = build(name=name)
    optimizer.set_multipliers(["means"], torch.ones(6, 1))
    train(optimizer, range(2))
    optimizer.select(nothing := torch.arange(0))
    optimizer.step(dict.fromkeys(optimizer.params, nothing))
    optimizer.load_state_dict(optimizer.state_dict())
    assert optimizer.params["color"].grad.shape == (0, 5)


def saved_and_loaded(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@each_choice
def test_continues_bit_for_bit_with_gradients_pending(name):
    first = build(name=name)
    first.set_multipliers(["means", "color"], torch.rand(6, 1))
    first.scale_rate("means", 0.3)
    train(first, range(3))
    second = build({key: param.clone() for key, param in first.params.items()}, name=name)
    second.load_state_dict(saved_and_loaded(first.state_dict()))
    for optimizer in (first, second):
        train(optimizer, range(3, 6))
    torch.testing.assert_close(second.params, first.params, rtol=0, atol=0)


def places(value):
    """Every (container, key) in a nested state."""
    for key in (
        list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    ):
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("name", ["MaskedAdam", "PerPointAdam", "adam", "nvnovograd", "sgd"])
def test_every_damaged_entry_is_refused(name):
    optimizer = build(name=name)
    optimizer.set_multipliers(["means"], torch.ones(6, 1))
    train(optimizer, range(3))
    state = saved_and_loaded(optimizer.state_dict())
    for container, key in list(places(state)):
        good = container[key]
        damages = ["text", None, -1]
        if isinstance(good, torch.Tensor):
            damages += [good.double(), good.flatten().repeat(2)]
            damages += [good + 6, good - 6] if key == "rows" else []
        for container[key] in damages:
            with pytest.raises(InputError, match="optimizer state"):
                optimizer.load_state_dict(state)
        container[key] = good
    with pytest.raises(InputError, match=r"optimizer\.name"):
        build(name="DenseSparseAdam").load_state_dict(state)


class WithMatrices(torch.optim.Optimizer):
    """Its state is none that recon knows: a matrix for each row, a half-precision sum and a logarithm."""

    def __init__(self, params):
        super().__init__(params, {"lr": 1.0})

    def step(self):
        for param in (param for group in self.param_groups for param in group["params"]):
            if (grad := param.grad) is not None:
                self.state[param] |= {
                    "outer": grad[:, :, None] * grad[:, None],
                    "sum": grad.bfloat16(),
                    "log_size": float(grad.abs().mean().log()),
                    "energy": grad.square().sum(1),
                }


def test_any_state_resumes_and_only_what_cannot_be_negative_is_refused(monkeypatch):
    monkeypatch.setattr(
        "recon.learning.optimizer.build_optimizer", lambda _, groups, **__: WithMatrices(groups)
    )
    first, second = build(name="sgd"), build(name="sgd")
    for param in first.params.values():
        param.grad += 0.1 * torch.linspace(-1, 1, param.numel()).view_as(param)
    first.step(dict.fromkeys(first.params, torch.tensor([0, 2, 5])))
    state = saved_and_loaded(first.state_dict())
    second.load_state_dict(state)
    torch.testing.assert_close(second.state_dict()["params"], state["params"], rtol=0, atol=0)
    state["params"]["color"]["state"]["energy"][0] = -1
    with pytest.raises(InputError, match="color's energy is negative"):
        second.load_state_dict(state)


@pytest.mark.parametrize("name", ["MaskedAdam", "PerPointAdam", "adam", "nvnovograd"])
def test_a_negative_second_moment_is_refused(name):
    optimizer = build(name=name)
    train(optimizer, range(3))
    state = saved_and_loaded(optimizer.state_dict())
    state["params"]["means"]["state"]["exp_avg_sq"].fill_(-1)
    with pytest.raises(InputError, match="exp_avg_sq is negative"):
        optimizer.load_state_dict(state)


def test_settings_choose_rates_and_decay_by_name():
    params = {"means": torch.ones(6, 3), "color": torch.ones(6, 5)}
    optimizer = build(
        params, name="adamw", rates={".": 0.2, "^col": 0.1}, weight_decay=1.0, no_decay=["means"]
    )
    assert optimizer.rates() == {"means": 0.2, "color": 0.1}
    optimizer.step(dict.fromkeys(params, torch.tensor([0])))
    assert [param[0, 0].item() for param in optimizer.params.values()] == pytest.approx([1, 0.9])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rates": {"mean$": 1}}, "optimizer.rates.*means, color"),
        ({"no_decay": ["colour"]}, "optimizer.no_decay.*means, color"),
        ({"name": "MaskedAdam", "adapt_lr": "relative"}, "optimizer.adapt_lr"),
    ],
)
def test_settings_that_fit_nothing(settings, message):
    with pytest.raises(InputError, match=message):
        build(**settings)


@pytest.mark.parametrize(
    "settings", [{"name": "lion"}, {"rates": {"(": 1}}, {"betas": (0.9, 1)}, {"lr_bounds": (2, 1)}]
)
def test_invalid_settings(settings):
    with pytest.raises(pydantic.ValidationError, match=next(iter(settings))):
        OptimizerSettings(**settings)
