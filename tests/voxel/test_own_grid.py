"""`march_rays` on a user's tensors, against `grid_sample`."""

import pytest
import torch
from torch.testing._internal.two_tensor import TwoTensor

from recon import VoxelGrid, march_rays
from recon.voxel.reference import direction_basis
from tests.points.clouds import assert_near

SHAPE, CELL, STEP = (7, 5, 10), 0.25, 0.4  # the sides are not whole bricks
LOW = torch.tensor([-0.7, 0.1, 2.0])
HIGH = LOW + CELL * (torch.tensor(SHAPE) - 1)


def random_tensors(row=(3,)):
    torch.manual_seed(0)
    channels_first = torch.randn(*row, *SHAPE).requires_grad_()
    return (torch.randn(SHAPE) - 2).requires_grad_(), channels_first.movedim((-3, -2, -1), (0, 1, 2))


def by_grid_sample(log_density, colors, occupied, origins, directions):
    """For unit rays that start inside the box."""
    depths = (torch.arange(40) + 0.5) * STEP * CELL
    cells = (origins[:, None] + depths[:, None] * directions[:, None] - LOW) / CELL
    table = torch.cat([log_density[..., None], colors.flatten(3)], 3).movedim(3, 0)[None]
    places = (2 * cells / (torch.tensor(SHAPE) - 1) - 1).flip(2)[None, None]
    samples = torch.nn.functional.grid_sample(table, places, align_corners=True)[0, :, 0].movedim(0, 2)
    inside = torch.nn.functional.pad(occupied, (1, 1) * 3)[
        (cells + 1).clamp(torch.zeros(3), torch.tensor(SHAPE)).long().unbind(2)
    ]
    thickness = STEP * samples[..., 0].exp() * inside
    weights = ((1 - (-thickness).exp()) * (thickness - thickness.cumsum(1)).exp())[..., None]
    if colors.ndim == 4:
        return (weights * samples[..., 1:].sigmoid()).sum(1)
    harmonics = (weights * samples[..., 1:]).sum(1).view(-1, 9, 3)
    return weights.sum(1) * (harmonics * direction_basis(directions)[:, :9, None]).sum(1).sigmoid()


@pytest.mark.parametrize("row", [(3,), (9, 3)])
@pytest.mark.parametrize("share", [1.0, 0.6])
def test_colours_and_gradients_are_those_of_grid_sample(row, share, backend):
    tensors = random_tensors(row)
    occupied = torch.rand([side - 1 for side in SHAPE]) < share
    rays = LOW + torch.rand(50, 3) * (HIGH - LOW), torch.nn.functional.normalize(torch.randn(50, 3))
    grid = VoxelGrid(*tensors, LOW, HIGH, occupied=None if share == 1 else occupied, step=STEP)
    with torch.no_grad():
        tensors[0].add_(0.5)  # the grid sees what an optimizer does
    found, expected = march_rays(grid, *rays).color, by_grid_sample(*tensors, occupied, *rays)
    assert_near(found, expected)
    slope = torch.randn(50, 3)
    for ours, theirs in zip(
        *(torch.autograd.grad(x, tensors, slope) for x in (found, expected)), strict=True
    ):
        assert_near(ours, theirs)


def test_depth_is_that_of_a_solid_box_and_follows_the_ray(backend):
    grid = VoxelGrid(torch.full(SHAPE, 8.0), torch.zeros(*SHAPE, 3), LOW, HIGH, step=STEP)
    origins = torch.tensor([[0, 0.5, 0], [0, 1.2, 0]], requires_grad=True)  # the second passes just above
    rendering = march_rays(grid, origins, torch.tensor([[0, 0, 1.0]] * 2), background=(1, 1, 1))
    assert rendering.depth.tolist() == pytest.approx([2 + CELL * STEP / 2, 0])
    assert rendering.color[:, 0].tolist() == pytest.approx([0.5, 1])
    assert torch.autograd.grad(rendering.depth[0], origins)[0][0].tolist() == pytest.approx(
        [0, 0, -1], abs=1e-4
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"log_density": torch.zeros(7, 5)}, "log_density"),
        ({"log_density": torch.zeros(SHAPE, dtype=torch.int32)}, "log_density"),
        ({"colors": torch.zeros(3, *SHAPE)}, "colors"),
        ({"colors": TwoTensor(torch.zeros(*SHAPE, 3), torch.zeros(*SHAPE, 3))}, "colors is a TwoTensor"),
        ({"occupied": torch.ones(SHAPE, dtype=torch.bool)}, "occupied"),
        ({"high": LOW}, "low < high"),
        ({"step": 0}, "step"),
    ],
)
def test_bad_input_is_named(change, message):
    arguments = {
        "log_density": torch.zeros(SHAPE),
        "colors": torch.zeros(*SHAPE, 3),
        "low": LOW,
        "high": HIGH,
    }
    with pytest.raises((TypeError, ValueError), match=message):
        VoxelGrid(**arguments | change)


def test_what_a_kernel_could_not_read_is_refused():
    grid = VoxelGrid(*random_tensors(), LOW, HIGH)
    with pytest.raises(TypeError, match="origins is a TwoTensor"):
        march_rays(grid, TwoTensor(torch.ones(3), torch.ones(3)), torch.ones(3))
    grid.log_density.data = torch.zeros(2, 2, 2)
    with pytest.raises(ValueError, match="build a new VoxelGrid"):
        march_rays(grid, torch.ones(3), torch.ones(3))
