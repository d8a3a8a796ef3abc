"""traces.json was recorded in float64 from DirectVoxGO, InstantSplat, PMGT and timm 0.4.12."""

import json
from pathlib import Path

import pytest
import torch

from recon import optim

TRACES = json.loads(Path(__file__).with_name("traces.json").read_text(encoding="utf-8"))
each_trace = pytest.mark.parametrize(
    "trace", TRACES, ids=lambda trace: f"{trace['optimizer']}: {trace['name']}"
)


def transposed(tensor):
    return tensor.transpose(0, -1).contiguous().transpose(0, -1)


def build(trace, param):
    group = {"params": [param], **trace["group"]}
    if "per_point_lr" in trace:
        group["per_point_lr"] = torch.tensor(trace["per_point_lr"], dtype=param.dtype)
    optimizer = getattr(optim, trace["optimizer"])([group], **trace["kwargs"])
    if "view_count" in trace:
        optimizer.set_pervoxel_lr(torch.tensor(trace["view_count"]))
    return optimizer


def follow(trace, optimizer, param, steps=slice(None), layout=torch.clone, tolerance=1e-5):
    for values, after in zip(trace["grads"][steps], trace["after"][steps], strict=True):
        grad = torch.tensor(values, dtype=param.dtype)
        param.grad = layout(grad).to_sparse(1) if trace["sparse"] else layout(grad)
        optimizer.step()
        torch.testing.assert_close(param.data, torch.tensor(after, dtype=param.dtype), rtol=0, atol=tolerance)
        assert torch.equal(param.grad.to_dense(), grad)


@each_trace
@pytest.mark.parametrize("param_layout", [torch.clone, transposed])
@pytest.mark.parametrize("grad_layout", [torch.clone, transposed])
def test_float32(trace, backend, param_layout, grad_layout):
    param = torch.nn.Parameter(param_layout(torch.tensor(trace["start"])))
    follow(trace, build(trace, param), param, layout=grad_layout)


@each_trace
def test_float64(trace):
    param = torch.nn.Parameter(torch.tensor(trace["start"], dtype=torch.float64))
    follow(trace, build(trace, param), param, tolerance=1e-7)


PUBLISHED_GROUP_KEYS = {
    "MaskedAdam": {"skip_zero_grad"},
    "PerPointAdam": {"weight_decay", "per_point_lr"},
    "DenseSparseAdam": {"weight_decay"},
    "DenseSparseAdamW": {"weight_decay"},
    "NvNovoGrad": {"weight_decay", "grad_averaging", "amsgrad"},
}


@each_trace
def test_continues_from_a_state_dict_with_only_the_published_keys(trace):
    param = torch.nn.Parameter(torch.tensor(trace["start"]))
    follow(trace, first := build(trace, param), param, slice(4))
    ours = first.state_dict()
    keys = {"params", "lr", "betas", "eps"} | PUBLISHED_GROUP_KEYS[trace["optimizer"]]
    published = {
        "state": ours["state"],
        "param_groups": [{key: ours["param_groups"][0][key] for key in keys}],
    }
    extra = {"max_exp_avg_sq"} if trace["kwargs"].get("amsgrad") else set()
    assert set(ours["state"][0]) == {"step", "exp_avg", "exp_avg_sq"} | extra
    assert ours["state"][0]["step"] == 4

    second = build(trace | {"kwargs": {}}, param)
    second.load_state_dict(published)
    follow(trace, second, param, slice(4, None))
