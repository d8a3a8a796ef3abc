"""What users expect of any torch optimizer."""

import copy
import io
import pickle
import subprocess
import sys
from unittest import mock

import pytest
import torch
from torch.nn import Parameter

from recon.kernels import use_backend
from recon.optim import DenseSparseAdam, DenseSparseAdamW, MaskedAdam, NvNovoGrad, PerPointAdam


def masked_with_rates(params):
    optimizer = MaskedAdam(params, lr=0.1, skip_zero_grad=True, per_row_steps=True)
    optimizer.set_pervoxel_lr(torch.arange(params[0].numel()).view(params[0].shape) + 1)
    return optimizer


def masked_with_bound_rate(params):
    optimizer = MaskedAdam(params, lr=0.1)
    optimizer.set_pervoxel_lr(torch.arange(len(params[0])) + 1, param=params[0])
    return optimizer


def adaptive(params):
    return PerPointAdam(params, lr=0.1, adapt_lr="relative", per_row_steps=True)


CLASSES = [MaskedAdam, PerPointAdam, DenseSparseAdam, DenseSparseAdamW, NvNovoGrad]
BUILDERS = [*CLASSES, masked_with_rates, masked_with_bound_rate, adaptive]
each_optimizer = pytest.mark.parametrize("build", BUILDERS)


def start(shape=(6, 4), dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype)


def train(optimizer, steps=range(3), scale=1.0):
    (param,) = optimizer.param_groups[0]["params"]
    for step in steps:
        grad = scale * torch.randn(param.shape, generator=torch.Generator().manual_seed(step + 1))
        param.grad = grad.to(param.dtype)
        optimizer.step()
    return param.detach()


@each_optimizer
def test_closure_runs_with_gradients_and_its_loss_is_returned(build):
    param = Parameter(start())
    optimizer = build([param])

    def closure():
        optimizer.zero_grad()
        loss = param.square().sum()
        loss.backward()
        return loss

    assert optimizer.step(closure) == start().square().sum() > optimizer.step(closure)


@each_optimizer
def test_schedulers_and_tensor_rates(build):
    scheduled, manual = build([Parameter(start())]), build([Parameter(start())])
    scheduler = torch.optim.lr_scheduler.ExponentialLR(scheduled, 0.5)
    for step in range(3):
        torch.testing.assert_close(train(scheduled, [step]), train(manual, [step]))
        scheduler.step()
        manual.param_groups[0]["lr"] = torch.as_tensor(manual.param_groups[0]["lr"]) / 2


@pytest.mark.parametrize("kind", CLASSES)
def test_a_group_added_later_counts_its_own_steps(kind):
    optimizer, late = kind([first := Parameter(start())]), Parameter(start())
    after_three = train(optimizer).clone()
    optimizer.add_param_group({"params": late, "lr": 0.3})
    first.grad, late.grad = None, torch.randn(6, 4, generator=torch.Generator().manual_seed(1))
    optimizer.step()
    assert torch.equal(late, train(kind([Parameter(start())], lr=0.3), [0]))
    assert torch.equal(first, after_three)


@pytest.mark.parametrize("kind", CLASSES)
@pytest.mark.parametrize(
    "option",
    [{"lr": -1}, {"lr": torch.ones(2)}, {"eps": float("nan")}, {"betas": (0.9, 1.0)}, {"weight_decay": -1}],
)
def test_bad_options_are_refused(kind, option):
    with pytest.raises(ValueError, match=next(iter(option))):
        kind([Parameter(start())], **option)
    optimizer = kind([Parameter(start())])
    with pytest.raises(ValueError, match=next(iter(option))):
        optimizer.add_param_group({"params": [Parameter(start())], **option})
    assert len(optimizer.param_groups) == 1


@each_optimizer
def test_grad_scaler_unscales_and_skips_overflows(build):
    optimizer, plain = build([param := Parameter(start())]), build([other := Parameter(start())])
    scaler = torch.amp.GradScaler("cpu")
    for factor in (torch.inf, 1e-8, 1e-8):
        optimizer.zero_grad()
        scaler.scale((param * factor).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    for _ in range(2):
        other.grad = torch.full_like(other, 1e-8)
        plain.step()
    torch.testing.assert_close(param, other)


@each_optimizer
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
def test_state_dict_continues_bit_for_bit(build, dtype):
    optimizer = build([Parameter(start(dtype=dtype))])
    resumed = type(optimizer)([Parameter(train(optimizer).clone())])
    torch.save(optimizer.state_dict(), file := io.BytesIO())
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert torch.equal(train(resumed, range(3, 6)), train(optimizer, range(3, 6)))
    torch.testing.assert_close(resumed.state_dict()["state"], optimizer.state_dict()["state"], rtol=0, atol=0)


@each_optimizer
def test_state_follows_the_parameters_to_their_device(build):
    train(optimizer := build([Parameter(start())]))
    moved = type(optimizer)([param := Parameter(start().to("meta"))])
    moved.load_state_dict(optimizer.state_dict())
    held = [*moved.state[param].values(), *moved.param_groups[0].values(), *vars(moved).values()]
    assert {value.device.type for value in held if isinstance(value, torch.Tensor)} == {"meta"}
    param.grad = torch.empty_like(param)
    moved.step()  # meta tensors have no values, so a step that waited for one would raise


@each_optimizer
@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda optimizer: pickle.loads(pickle.dumps(optimizer))]
)
def test_copies_are_independent_and_equal(build, duplicate):
    train(optimizer := build([Parameter(start())]))
    twin = duplicate(optimizer)
    assert torch.equal(train(twin, range(3, 6)), train(optimizer, range(3, 6)))


@each_optimizer
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_keeps_float32_moments(build, dtype, backend):
    optimizer = build([param := Parameter(start(dtype=dtype))])
    found = train(optimizer, scale=1e-4)  # whose squares are below float16's range
    torch.testing.assert_close(
        found.float(), train(build([Parameter(start())]), scale=1e-4), rtol=0.02, atol=0.01
    )
    assert optimizer.state[param]["exp_avg_sq"].dtype == torch.float32
    assert (optimizer.state[param]["exp_avg_sq"] > 0).all()


@each_optimizer
@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_empty_tensors(build, shape, backend):
    optimizer = build([param := Parameter(torch.zeros(shape))])
    assert train(optimizer).shape == shape
    assert optimizer.state[param]["step"] == 3


@each_optimizer
@pytest.mark.parametrize("layout", ["channels last", "transposed", "sliced"])
def test_strided_parameters(build, layout, backend):
    shape, whole = (2, 3, 4, 5, 2), torch.zeros(2, 3, 4, 5, 4)
    values = {
        "channels last": torch.zeros(shape).to(memory_format=torch.channels_last_3d),
        "transposed": torch.zeros(shape[::-1]).permute(4, 3, 2, 1, 0),
        "sliced": whole[..., ::2],
    }[layout].copy_(start(shape))
    torch.testing.assert_close(train(build([Parameter(values)])), train(build([Parameter(start(shape))])))
    assert not whole[..., 1::2].any()


@each_optimizer
def test_autograd_notices_a_step(build, backend):
    param = Parameter(start())
    loss = param.square().sum()
    train(build([param]), [0])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_adamw_is_torchs(backend):
    options = {"lr": 0.1, "eps": 1e-2, "weight_decay": 0.3}
    ours, theirs = (kind([Parameter(start())], **options) for kind in (DenseSparseAdamW, torch.optim.AdamW))
    torch.testing.assert_close(train(ours), train(theirs))


@pytest.mark.parametrize("kind", [MaskedAdam, PerPointAdam, NvNovoGrad])
def test_sparse_gradients_are_refused(kind):
    param = Parameter(start())
    param.grad = start().to_sparse()
    with pytest.raises(RuntimeError, match="sparse"):
        kind([param]).step()


@pytest.mark.parametrize("kind", [DenseSparseAdam, DenseSparseAdamW])
def test_an_embedding_with_repeated_lookups(kind, backend):
    tables = [
        torch.nn.Embedding.from_pretrained(start(), freeze=False, sparse=sparse) for sparse in (True, False)
    ]
    for table in tables:
        table(torch.tensor([4, 1, 4])).square().sum().backward()
        kind(table.parameters(), lr=0.1, weight_decay=0.5).step()
    torch.testing.assert_close(tables[0].weight[[1, 4]], tables[1].weight[[1, 4]])
    assert torch.equal(tables[0].weight[[0, 2, 3, 5]], start()[[0, 2, 3, 5]])


def test_importing_loads_only_the_kernel_floor_and_compiles_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("RECON_CACHE", str(tmp_path / "cache"))
    code = "import sys, torch, recon.optim; recon.optim.MaskedAdam([torch.ones(1)]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {name.split(".")[1] for name in modules if name.startswith("recon.")} == {
        "optim",
        "kernels",
        "cpu",
        "cuda",
        "console",
    }
    assert not {"pydantic", "scipy", "tensorboard", "torch._dynamo"} & set(modules)
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("build", [MaskedAdam, adaptive])
@pytest.mark.parametrize("visible", [None, torch.bool, torch.int64])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_the_cuda_path_reads_no_value_and_stays_on_its_device(build, visible, dtype):
    optimizer = build([param := Parameter(torch.empty(6, 4, dtype=dtype, device="meta"))])
    param.grad = torch.empty_like(param)
    rows = None if visible is None else torch.empty(6, dtype=visible, device="meta")
    with use_backend("cuda"), mock.patch("recon.cuda.driver.enqueue") as enqueue:
        optimizer.step(visible=rows)
    enqueue.assert_called_once()
