import pytest
import torch

from recon import cuda
from recon.kernels.structs import pack
from tests.cuda.samples import CPU, run_sample
from tests.emulator import KernelError, emulate
from tests.emulator.sanitizer import run_sanitized

pytestmark = pytest.mark.emulated


@pytest.mark.parametrize("seed", range(4))
def test_a_removed_barrier_changes_a_sum(seed):
    values = torch.arange(4 * 128.0)
    expected = values.view(4, 128).sum(1)
    launch = {"blocks": 4, "threads": (128, 1, 1), "seed": seed}
    assert torch.equal(run_sample("block_sums", values, torch.zeros(4), **launch), expected)
    assert not torch.equal(
        run_sample("block_sums_without_barrier", values, torch.zeros(4), **launch), expected
    )


@pytest.mark.parametrize("seed", range(4))
def test_shuffles_votes_and_counting_barriers_give_what_cuda_defines(seed):
    found = run_sample(
        "collectives", torch.arange(64.0), torch.zeros(12, 64), 64, threads=(16, 4, 1), seed=seed
    )
    for own in range(64):
        lane, is_second_warp = own % 32, own >= 32
        assert found[:, own].tolist() == [
            own - lane + 3,
            own - own % 8 + 3,
            own - 2 if lane >= 2 else own,
            own + 5 if own % 16 < 11 else own,
            own ^ 9,
            32 if is_second_warp else 11,
            not is_second_warp,
            is_second_warp,
            lane - lane % 4 + 1,
            43,
            False,
            True,
        ]


def test_threads_and_blocks_run_in_varied_orders():
    orders = [
        run_sample("arrival_order", torch.zeros(1), torch.zeros(65), blocks=2, seed=seed)[1:].tolist()
        for seed in range(4)
    ]
    assert all(sorted(order) == list(range(64)) for order in orders)
    assert len({tuple(order) for order in orders}) == 4
    assert {order[0] // 32 for order in orders} == {0, 1}


def test_undefined_values_are_poison():
    nothing = torch.zeros(1)
    assert (
        run_sample("reads_unwritten_shared", nothing, torch.zeros(3), blocks=3, threads=(1, 1, 1))
        .isnan()
        .all()
    )
    assert run_sample("reads_absent_lane", nothing, torch.zeros(16)).isnan().tolist() == [False] * 15 + [True]
    with emulate():
        assert torch.empty(5).isnan().all()
        assert (torch.empty(5, dtype=torch.int32) == 2**31 - 1).all()


@pytest.mark.parametrize(
    "kernel", ["exits_before_barrier", "takes_two_barriers", "exits_before_shuffle", "takes_two_shuffles"]
)
def test_divergence_fails_and_names_the_line(kernel):
    with pytest.raises(KernelError, match=r"samples.cu:\d+: __\w+ in thread \d+ .* diverges"):
        run_sample(kernel, torch.zeros(1), torch.zeros(32), count=20)
    run_sample(kernel, torch.zeros(1), torch.zeros(32), count=32)


def test_launches_that_a_gpu_refuses_fail():
    with emulate() as emulator:
        for blocks, threads in ((1, 1025), (1, (32, 33)), ((1, 65536), 32)):
            with pytest.raises(KernelError, match="no GPU launches"):
                cuda.launch("adam", "adam_flat", pack("AdamArgs", CPU), blocks, threads)
        with pytest.raises(KernelError, match="takes AdamArgs"):
            cuda.launch("adam", "adam_flat", pack("AdamRuleArgs", CPU), 1, 256)
        cuda.launch("adam", "adam_flat", pack("AdamArgs", CPU), (5, 0), 256)
    assert not emulator.launches


def test_the_sanitizer_passes_our_kernels_and_catches_an_index_one_past_the_end():
    result = run_sanitized("-m", "tests.cuda.samples", capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    _, past_the_end, past_shared, misaligned, ours = result.stderr.split("running ")
    assert "heap-buffer-overflow" in past_the_end
    assert "global-buffer-overflow" in past_shared
    assert "misaligned address" in misaligned
    assert "Sanitizer" not in ours
