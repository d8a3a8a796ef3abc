"""The kernels against the reference, over sizes, layouts and options."""

import ctypes
from unittest import mock

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from recon import cpu
from recon.cpu import library
from recon.cpu.build import build
from recon.optim import update
from recon.optim.reference import AdamRule, AdamTensors, reference_step
from recon.optim.update import adam_step

RULE = AdamRule(lr=0.1, betas=(0.9, 0.999), eps=1e-8, step=4)
GUARD = 7.0


def random_tensors(shape, rate_shape=None, row_steps=False, seed=0):
    torch.manual_seed(seed)
    rows = shape[:1] + (1,) * (len(shape) - 1)
    grad = torch.randn(shape) * (torch.rand(shape) < 0.7) * (torch.rand(rows) < 0.8)
    steps = (torch.rand(shape[0]) ** 4 * 3000).int() if row_steps else None
    rate = None if rate_shape is None else torch.rand(rate_shape)
    return AdamTensors(torch.randn(shape), grad, torch.randn(shape), torch.rand(shape) + 0.01, steps, rate)


def assert_matches_reference(tensors, rule, visible=None, offset=4):
    """The kernel's tensors sit `offset` elements into guarded buffers."""
    buffers = [
        None if t is None else torch.full((t.numel() + offset + 16,), GUARD, dtype=t.dtype) for t in tensors
    ]
    found = AdamTensors(
        *(
            None if t is None else b[offset:-16].view(t.shape).copy_(t)
            for t, b in zip(tensors, buffers, strict=True)
        )
    )
    adam_step(found, rule, visible)
    reference_step(tensors, rule, visible)
    torch.testing.assert_close(found, tensors, rtol=2e-5, atol=2e-6, equal_nan=True)
    assert all((b[:offset] == GUARD).all() and (b[-16:] == GUARD).all() for b in buffers if b is not None)


def some_rows(kind, count):
    mask = torch.rand(count) < 0.6
    return {
        "all": None,
        "mask": mask,
        "sorted": mask.nonzero()[:, 0],
        "runs": (torch.arange(count) % 50 < 37).nonzero()[:, 0],
        "shuffled": torch.randperm(count),
        "padded": torch.cat(
            [torch.tensor([-1, count, 2**62, -(2**63)]), torch.randperm(count + 9)[: count // 2]]
        ),
    }[kind]


@settings(max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    count=st.sampled_from([0, 1, 7, 8, 65, 300]),
    width=st.sampled_from([1, 2, 3, 4, 5, 8, 12, 17, 45]),
    rows=st.sampled_from(["all", "mask", "sorted", "runs", "shuffled", "padded"]),
    rate=st.sampled_from(["none", "row", "element", "column"]),
    flags=st.tuples(*[st.booleans()] * 6),
    offset=st.sampled_from([4, 5]),
)
def test_any_combination(native_backend, count, width, rows, rate, flags, offset):
    row_steps, decay, elements, zero_rows, nonfinite, clear = flags
    rate_shape = {"none": None, "row": (count, 1), "element": (count, width), "column": (1, width)}[rate]
    tensors = random_tensors((count, width), rate_shape, row_steps)
    tensors.grad.view(-1)[::11] = torch.nan
    rule = RULE._replace(
        skip_zero_elements=elements, skip_zero_rows=zero_rows, skip_nonfinite=nonfinite, clear_grad=clear
    )
    if decay:
        rule = rule._replace(weight_decay=0.1, shrink_before=0.9, shrink_after=0.8)
    assert_matches_reference(tensors, rule, some_rows(rows, count), offset)


@pytest.mark.parametrize(
    ("shape", "rate_shape"),
    [
        ((1, 3, 4, 5, 6), (1, 1, 4, 5, 6)),
        ((1, 3, 5, 5, 5), (1, 1, 5, 5, 5)),
        ((4, 5, 6, 12), (4, 5, 6, 1)),
        ((2, 3, 70), (2, 1, 70)),
        ((3, 1031), (3, 1)),
        ((2, 4100), (2, 1)),
        ((3, 50001), (1, 50001)),
        ((9, 2), (1, 1)),
        ((), ()),
    ],
)
@pytest.mark.parametrize("masked", [False, True])
def test_rates_broadcast(native_backend, shape, rate_shape, masked):
    assert_matches_reference(random_tensors(shape, rate_shape), RULE._replace(skip_zero_elements=masked))


@pytest.mark.parametrize("touched", [0.0, 0.002, 0.05])
def test_masked_step_of_a_nearly_empty_gradient(native_backend, touched):
    tensors = random_tensors((6001, 12))
    tensors.grad.mul_(torch.rand(6001, 1) < touched)
    assert_matches_reference(tensors, RULE._replace(skip_zero_elements=True, clear_grad=True))


@pytest.mark.emulated
@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
@pytest.mark.parametrize("by_rows", [False, True])
def test_blocks_stride_over_more_work(backend, by_rows):
    with mock.patch.object(update, "_MAX_BLOCKS", 2):
        rule = RULE._replace(skip_zero_rows=by_rows)
        assert_matches_reference(random_tensors((1500, 4), row_steps=by_rows), rule)


@pytest.mark.parametrize("betas", [(0.0, 0.0), (0.9, 0.99), (0.5, 0.99999)])
def test_per_row_bias_correction_is_accurate(backend, betas):
    before = torch.cat([torch.arange(400), 2 ** torch.arange(9, 31), torch.tensor([2**31 - 1])]).int()
    param, exp_avg, exp_avg_sq = torch.zeros(3, len(before))
    steps = before.clone()
    adam_step(
        AdamTensors(param, torch.ones_like(param), exp_avg, exp_avg_sq, steps), AdamRule(1.0, betas, 0.0, 1)
    )
    t, (beta1, beta2) = before.double() + 1, betas
    expected = -(1 - beta2**t).sqrt() / (1 - beta1**t) * (1 - beta1) / (1 - beta2) ** 0.5
    torch.testing.assert_close(param.double(), expected, rtol=3e-6, atol=0)
    assert torch.equal(steps, t.clamp(max=2**31 - 1).int())


def test_nonfinite_gradients_leave_no_trace(backend):
    tensors = random_tensors((4, 5))
    tensors.grad[:] = torch.tensor([torch.nan, torch.inf, -torch.inf, 3e30, 1.0])
    before = [tensor.clone() for tensor in tensors[:4]]
    adam_step(tensors, RULE._replace(skip_nonfinite=True, clear_grad=True))
    for index in (0, 2, 3):
        assert (tensors[index] == before[index]).tolist() == [[True] * 4 + [False]] * 4
    assert not tensors.grad.any()


@pytest.mark.parametrize("width", [1, 3, 45])
@pytest.mark.parametrize("rows", ["all", "sorted"])
def test_threads_do_not_change_a_bit(width, rows):
    results = []
    for threads in (1, 3):
        tensors = random_tensors((200_000 // width, width), row_steps=rows != "all")
        with mock.patch("torch.get_num_threads", return_value=threads):
            adam_step(tensors, RULE, some_rows(rows, len(tensors.param)))
        results.append(torch.stack(tensors[:4]))
    torch.set_num_threads(torch.get_num_threads())
    assert torch.equal(*results)


def test_denormals_are_flushed_only_inside_the_kernel():
    assert cpu.available()
    param, grad, exp_avg, exp_avg_sq = torch.zeros(4, 16)
    adam_step(AdamTensors(param, grad, exp_avg.fill_(1.2e-38), exp_avg_sq), RULE)
    assert (torch.tensor(1.2e-38) * 0.9).item() > 0
    assert not exp_avg.any() or torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512")


@pytest.mark.parametrize("lanes", [4, 16])
def test_other_vector_widths(lanes, monkeypatch):
    monkeypatch.setenv("RECON_CXXFLAGS", f"-O0 -w -DRECON_LANES={lanes}")
    other = ctypes.CDLL(str(build([library.SOURCES / "adam.cpp"])[0]))
    monkeypatch.setattr(library, "library", lambda source: other)
    rule = RULE._replace(skip_zero_elements=True, clear_grad=True)
    for width in (1, 2, 3, 4, 5, 12, 16, 45):
        assert_matches_reference(random_tensors((301, width)), rule)
        for rows in ("runs", "padded"):
            assert_matches_reference(random_tensors((301, width), (301, 1), True), rule, some_rows(rows, 301))
