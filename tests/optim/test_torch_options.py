"""torch's keywords, its compiler, and gsplat's way to step."""

import copy
import io
from types import SimpleNamespace

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import Parameter
from torch.testing._internal.two_tensor import TwoTensor

from recon.optim import (
    Lookahead,
    MaskedAdam,
    NvNovoGrad,
    PerPointAdam,
    create_optimizer,
    keep_rows,
    reset_rows,
)
from tests.optim.test_torch_behaviour import (
    CLASSES,
    adaptive,
    each_optimizer,
    masked_with_rates,
    start,
    train,
)

each_class = pytest.mark.parametrize("kind", CLASSES)


def with_options(optimizer, **options):
    optimizer.param_groups[0].update(options)
    return optimizer


@each_optimizer
def test_maximize_steps_against_the_negated_gradient(build, backend):
    up, down = (
        with_options(build([Parameter(start())]), weight_decay=0.3, maximize=flag) for flag in (True, False)
    )
    torch.testing.assert_close(train(up), train(down, scale=-1))


@each_class
def test_torchs_keywords_are_taken_and_unknown_ones_are_not(kind):
    for options in ({"foreach": True}, {"fused": True}, {"maximize": True}):
        found = train(kind([Parameter(start())], **options), scale=-1 if "maximize" in options else 1)
        assert torch.equal(found, train(kind([Parameter(start())])))
    with pytest.raises(TypeError, match="maximise"):
        kind([Parameter(start())], maximise=True)
    with pytest.warns(UserWarning, match="differentiable"):
        kind([{"params": Parameter(start()), "differentiable": True}])


@each_optimizer
@pytest.mark.parametrize("capturable", [False, True])
def test_options_that_are_tensors_may_change_in_place(build, capturable):
    values = torch.tensor([0.1, 0.9, 0.99, 0.01, 0.2])

    def options(lr, beta1, beta2, eps, weight_decay):
        return {"lr": lr, "betas": (beta1, beta2), "eps": eps, "weight_decay": weight_decay}

    tensors = with_options(build([Parameter(start())]), **options(*values), capturable=capturable)
    numbers = build([Parameter(start())])
    for step in range(3):
        torch.testing.assert_close(
            train(tensors, [step]), train(with_options(numbers, **options(*values.tolist())), [step])
        )
        values *= 0.5


@each_optimizer
def test_a_capturable_step_reads_no_value_and_replays_from_its_tensors_alone(build):
    captured, eager = build([param := Parameter(start())]), build([Parameter(start())])
    with_options(captured, capturable=True, lr=(lr := torch.tensor(0.1)))
    options = {"visible": torch.tensor([4, 1, 1])} if isinstance(eager, MaskedAdam | PerPointAdam) else {}
    for optimizer in (captured, with_options(eager, lr=0.1)):
        train(optimizer, [0])
    replay = make_fx(lambda: captured.step(**options))()  # refuses to read a value; it takes a step, too
    eager.step(**options)
    for rate in (0.3, 0.02):
        lr.fill_(rate)
        with torch.no_grad():
            replay()
        with_options(eager, lr=rate).step(**options)
    torch.testing.assert_close(param, eager.param_groups[0]["params"][0])
    assert captured.state[param]["step"] == 4


@each_optimizer
def test_a_compiled_step_is_one_graph_that_is_not_compiled_again(build):
    torch.compiler.reset()
    compiled, eager = build([param := Parameter(start())]), build([other := Parameter(start())])
    options = {"visible": torch.arange(6) > 1} if isinstance(eager, MaskedAdam | PerPointAdam) else {}
    step = torch.compile(compiled.step, backend="eager", fullgraph=torch.__version__ >= "2.7")
    for number in range(5):
        param.grad = other.grad = torch.randn(6, 4)
        with torch.compiler.set_stance("fail_on_recompile" if number > 1 else "default"):
            step(**options)
        eager.step(**options)
    torch.testing.assert_close(train(compiled), train(eager))


@each_optimizer
def test_a_subclass_without_memory_of_its_own_steps_through_its_operators(build, backend):
    optimizer = build([param := Parameter(TwoTensor(start(), start()))])
    if build is adaptive:
        with_options(optimizer, per_point_lr=TwoTensor(torch.ones(6, 1), torch.ones(6, 1)))
    for step in range(3):
        grad = torch.randn(6, 4, generator=torch.Generator().manual_seed(step + 1))
        param.grad = TwoTensor(grad, grad.clone())
        optimizer.step()
    torch.testing.assert_close(param.b, train(build([Parameter(start())])))
    with pytest.raises(TypeError, match="TwoTensor"):
        keep_rows(optimizer, {"x": param}, torch.tensor([0]))


@pytest.mark.parametrize("kind", [MaskedAdam, PerPointAdam])
@pytest.mark.parametrize("mask", [torch.arange(6) > 3, (torch.arange(6) > 3).float()[None]])
def test_visibility_as_gsplat_and_3dgs_pass_it(kind, mask):
    optimizer = kind([param := Parameter(torch.zeros(6, 2))], lr=1.0, eps=1e-15, betas=(0.9, 0.999))
    param.grad = torch.ones(6, 2)
    optimizer.step(mask)
    optimizer.step(visibility=mask)
    optimizer.step(mask, 6)
    optimizer.step(visibility=mask, N=6)
    with pytest.raises(ValueError, match="5 entries"):
        optimizer.step(mask, 5)
    assert param[:, 0].tolist() == pytest.approx([0, 0, 0, 0, -4, -4])
    with pytest.raises(TypeError, match="only one"):
        optimizer.step(mask, visible=mask)
    with pytest.raises(TypeError, match="indices as visible"):
        optimizer.step(mask.long())


@pytest.mark.parametrize("shapes", [[(4, 3), (4,), (4, 5, 3)], [(4,), (4, 2)], [(4, 3), (2,), ()]])
def test_adapt_lr_on_tensors_of_any_rank(shapes, backend):
    params = [Parameter(torch.zeros(shape)) for shape in shapes]
    optimizer = PerPointAdam(params, lr=1.0, adapt_lr="magnitude")
    for _ in range(2):
        for param in params:
            param.grad = torch.full_like(param, 50)
        optimizer.step()
    sharers = len(shapes) if len({shape[:1] for shape in shapes}) == 1 else 1
    for param in params:
        torch.testing.assert_close(param.data, torch.full_like(param, -1 - 1.01**sharers))


@each_optimizer
def test_state_and_pickles_with_the_first_releases_keys_load(build):
    train(optimizer := build([Parameter(start())]))
    older = copy.deepcopy(optimizer)
    resumed, saved = build([Parameter(train(optimizer, []).clone())]), optimizer.state_dict()
    for options in (saved["param_groups"][0], older.param_groups[0], older.defaults):
        assert not {"maximize", "capturable", "foreach", "fused"} & set(options)
    resumed.load_state_dict(saved)
    assert torch.equal(train(resumed), train(optimizer)) and torch.equal(train(older), train(optimizer, []))


def test_lookahead_by_name_takes_half_of_each_round_but_the_first():
    model = torch.nn.ParameterList([torch.zeros(1)])
    optimizer = create_optimizer(SimpleNamespace(opt="Lookahead_adam", lr=1.0, weight_decay=0), model)
    assert type(optimizer.base_optimizer) is torch.optim.Adam
    path = []
    for _ in range(14):
        optimizer.zero_grad()
        (-model[0]).backward()
        optimizer.step()
        path.append(model[0].item())
    optimizer.sync_lookahead()
    assert [*path, model[0].item()] == pytest.approx([*range(1, 12), 9, 10, 11, 10], rel=1e-4)


@pytest.mark.parametrize("build", [torch.optim.Adam, torch.optim.SGD, NvNovoGrad, masked_with_rates])
def test_lookahead_resumes_copies_and_follows_a_schedule(build):
    train(optimizer := Lookahead(build([Parameter(start())]), k=2), range(5))
    twin, resumed = copy.deepcopy(optimizer), Lookahead(build([Parameter(train(optimizer, []).clone())]))
    torch.save(optimizer.state_dict(), file := io.BytesIO())
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert torch.equal(train(twin), train(optimizer)) and torch.equal(train(resumed), train(optimizer, []))
    torch.optim.lr_scheduler.LambdaLR(resumed, lambda _: 0)
    assert resumed.base_optimizer.param_groups[0]["lr"] == 0


def test_lookahead_under_the_compiler():
    torch.compiler.reset()
    compiled, eager = (Lookahead(MaskedAdam([Parameter(start())], lr=0.1), k=2) for _ in range(2))
    compiled.step = torch.compile(compiled.step, backend="eager")
    torch.testing.assert_close(train(compiled, range(6)), train(eager, range(6)))


def test_resetting_rows_leaves_lookaheads_slow_weights():
    optimizer = Lookahead(MaskedAdam([param := Parameter(start() + 50)]), k=2)
    train(optimizer)
    reset_rows(optimizer, {"x": param}, torch.arange(6))
    assert train(optimizer).min() > 40
