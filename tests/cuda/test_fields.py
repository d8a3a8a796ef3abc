"""The paths that only the GPU's field kernels have. tests/points and tests/voxel check the rest."""

import pytest
import torch

from recon.cuda import devices
from recon.cuda.compiler import SOURCES
from recon.kernels import use_backend
from recon.kernels.checks import run_check
from recon.kernels.workspace import Workspace
from recon.learning.touched import take_touched
from recon.points import blending, cuda_blending
from recon.points import splats as s
from recon.points.projector import Projection
from recon.training.distributed import DistributedRanks
from recon.voxel import VoxelField, march_rays, shading
from tests.cuda.samples import CPU, all_checks
from tests.emulator import emulate
from tests.points.clouds import assert_near, random_cloud, small_camera
from tests.points.test_rasterize import assert_matches_reference
from tests.voxel.grids import random_rays, random_values


@pytest.mark.emulated
def test_tiles_list_the_ellipses_that_meet_them_by_depth():
    gaussians, (width, height) = random_cloud(70, size=-4), (160, 128)
    gaussians.log_scales[:, 0] += 2  # needles, whose boxes are mostly empty
    gaussians.log_scales[:4] += 2
    with emulate():
        splats = Projection(gaussians, small_camera(width, height), Workspace(CPU)).splats
        starts, owners = cuda_blending.list_pairs(splats, (width, height), 80, Workspace(CPU))
    listed = torch.zeros(70, 80, dtype=torch.bool)
    for tile, rows in enumerate(owners[: starts[-1]].split(starts.diff().tolist())):
        assert (splats[rows, s.DEPTH].diff() > 0).all()
        listed[rows, tile] = True

    x, y, p, q, r, log_opacity = splats.T[: s.RED, :, None, None]
    dx, dy = torch.arange(width) + 0.5 - x, torch.arange(height)[:, None] + 0.5 - y
    alpha = 2 ** (log_opacity - (p * dx + q * dy) ** 2 - (r * dy) ** 2)
    needed = (torch.max_pool2d(alpha, 16).flatten(1) >= s.MIN_ALPHA) & (splats[:, s.REACH_X, None] > 0)
    assert needed.sum(1).max() > 32, "some splats should be listed by a whole warp"
    assert listed[needed].all() and listed.sum() <= 1.01 * needed.sum()  # a tip may lie between pixels


def stacked_splats(count):
    """Small ones, all in the second tile, and many at the same depth."""
    splats = torch.zeros(count, s.SPLAT_SIZE)
    splats[:, [s.X, s.Y, s.P, s.R, s.REACH_X, s.REACH_Y]] = torch.tensor([24.0, 8, 1, 1, 3, 3])
    splats[:, s.DEPTH] = 1 + torch.randint(
        count // 2 + 1, (count,), generator=torch.Generator().manual_seed(0)
    )
    return splats


@pytest.mark.emulated
@pytest.mark.parametrize("count", [0, 1, 3, 257, 2048, 2049, 5000, 8193])
def test_a_tile_of_any_length_is_sorted_by_depth_and_then_by_row(count):
    splats = stacked_splats(count)
    with emulate():
        starts, owners = cuda_blending.list_pairs(splats, (48, 16), 3, Workspace(CPU))
    assert starts.tolist() == [0, 0, count, count]
    assert owners[:count].tolist() == splats[:, s.DEPTH].argsort(stable=True).tolist()


@pytest.mark.emulated
def test_a_view_that_overflows_is_empty_and_the_room_grows_for_it():
    room, workspace = cuda_blending.PairRoom(CPU), Workspace(CPU)

    def pairs(count):
        return int(cuda_blending.list_pairs(stacked_splats(count), (48, 16), 3, workspace, room)[0][-1])

    with emulate():
        assert [pairs(count) for count in (10, 21, 22, 500, 7)] == [10, 21, 0, 0, 7]
        assert room.grow() and not room.grow()
        assert pairs(500) == 500


@pytest.mark.emulated
@pytest.mark.parametrize("seed", range(4))
def test_tiles_of_several_batches_match_the_reference_in_any_order_of_threads(seed):
    gaussians = random_cloud(300, spread=0.1, size=-2.5)
    gaussians.opacity_logits.clamp_(max=-3.5)  # no pixel is done early
    with emulate(seed):
        assert_matches_reference(gaussians, small_camera(17, 9))


@pytest.mark.emulated
def test_the_self_check_notices_a_barrier_removed_from_the_blend(tmp_path, monkeypatch):
    header = (SOURCES / "blend.cuh").read_text(encoding="utf-8")
    for source in SOURCES.glob("*.cu"):
        text = source.read_text(encoding="utf-8").replace('#include "cuda/blend.cuh"', header)
        broken = text.replace("__syncthreads();", "") if source.stem == "blend" else text
        (tmp_path / source.name).write_text(broken, encoding="utf-8")
    monkeypatch.setattr(devices, "SOURCES", tmp_path)
    (check,) = [check for check in all_checks() if check.name == "rasterizer"]
    with emulate() as emulator:
        monkeypatch.setattr(
            blending.CudaBlending, "backward", lambda self, d_image: no_gradients(self._count)
        )
        assert "the image (colour alone) is off" in run_check(check, "cuda", CPU).problem
    assert (tmp_path / "blend.cu", "blend", 128) in emulator.launches


def no_gradients(count):
    """A broken backward pass would add at poisoned addresses."""
    return torch.zeros(count, s.SPLAT_SIZE), torch.zeros(count, dtype=torch.bool)


@pytest.mark.emulated
@pytest.mark.parametrize("count", [0, 1, 513, 9001])
def test_the_touched_rows_are_listed_once_and_padded(count):
    touched = torch.rand(count, generator=torch.Generator().manual_seed(0)) < 0.6
    expected = touched.nonzero()[:, 0]
    with emulate():
        rows = take_touched(touched, Workspace(CPU))
    assert torch.equal(rows[rows != -1], expected) and len(rows) == count and not touched.any()


def test_ranks_leave_padding_out():
    ranks = object.__new__(DistributedRanks)  # of two ranks with the same rows and values
    ranks._gather, ranks.sum = lambda rows: rows.repeat(2), lambda tensor: tensor.mul_(2)
    values = torch.ones(4)
    assert ranks.sum_rows(torch.tensor([2, -1, 0, -1]), [values]).tolist() == [0, 2]
    assert values.tolist() == [2, 1, 2, 1]


def voxel_gradients(count):
    field, rays = VoxelField(random_values(brick_share=1)), random_rays(count)
    leaves = [tensor.requires_grad_() for tensor in field.parameters()]
    color = march_rays(field, rays.origins, rays.directions).color
    return color, *torch.autograd.grad(color.sum(), leaves)


@pytest.mark.emulated
@pytest.mark.parametrize(
    "rays", [1, 30], ids=["one ray, whose gradient is a misaligned view", "more tiles than slices"]
)
def test_the_network_matches_the_reference(monkeypatch, rays):
    with use_backend("reference"):
        expected = voxel_gradients(rays)
    monkeypatch.setattr(shading, "_MOST_CUDA_SLICES", 2)
    with emulate():
        for actual, wanted in zip(voxel_gradients(rays), expected, strict=True):
            assert wanted.any()
            assert_near(actual, wanted)
