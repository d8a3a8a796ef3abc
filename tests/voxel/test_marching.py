import math
from dataclasses import replace

import pytest
import torch

from recon.kernels import use_backend
from recon.kernels.workspace import Workspace
from recon.learning.touched import take_touched
from recon.voxel import VoxelField, march_rays, reference
from recon.voxel import samples as s
from recon.voxel.grid import Grid
from recon.voxel.marching import march
from recon.voxel.samples import Rays, Stepping
from recon.voxel.scatter import Sinks, Variation
from recon.voxel.values import GridValues, RayPass
from tests.points.clouds import assert_near
from tests.voxel.grids import make_space, random_rays, random_values


def workspace():
    return Workspace(torch.device("cpu"))


@pytest.mark.parametrize("kind", ["bounded", "forward", "unbounded"])
@pytest.mark.parametrize(
    ("size", "brick_share"), [((6, 3, 9), 0.3), ((18, 15, 21), 0.01)], ids=["crowded", "sparse"]
)
def test_samples_match_the_reference(backend, kind, size, brick_share):
    values, rays = random_values(kind, size=size, brick_share=brick_share), random_rays(141)
    actual = march(values.grid, values.log_density, rays, values.stepping, workspace())
    expected = reference.march(values.grid, values.log_density, rays, values.stepping)
    assert len(expected) > 50
    assert torch.equal(actual.starts, expected.starts) and torch.equal(actual.places, expected.places)
    for pair in zip(actual.values.T, expected.values.T, strict=True):
        assert_near(*pair)


@pytest.mark.parametrize(
    ("shading", "width"), [("diffuse", 32), ("samples", 32), ("samples", 64), ("rays", 32), ("harmonics", 32)]
)
@pytest.mark.parametrize("sure_weight", [0, 0.15], ids=["whole", "thinned"])
def test_a_training_pass_matches_the_reference(backend, shading, width, sure_weight):
    values, rays = random_values("unbounded", shading, width=width), random_rays(77)
    d_color, d_totals, targets = torch.randn(77, 11, generator=torch.Generator().manual_seed(0)).split(
        [3, 4, 4], 1
    )
    d_totals = d_totals * torch.tensor([1, 0.1, 0, 0.1])

    def run():
        touched = torch.zeros(values.grid.rows, dtype=torch.bool)
        tallies = torch.zeros(len(values.grid), s.TALLY_SIZE)
        gradients = torch.zeros_like(values.log_density), torch.zeros_like(values.features)
        sinks = Sinks(*gradients, touched, tallies, targets[:, 0].abs(), targets[:, 1:3].abs())
        ray_pass = RayPass(values, rays, workspace(), training=True, sure_weight=sure_weight, by_rays=True)
        variation = Variation(values.log_density, values.features, 8.0, 4.0)
        found = ray_pass.backward(d_color, d_totals, sinks, targets.contiguous(), variation)
        rows = take_touched(touched, workspace())
        assert not touched.any() and not sinks.feature_gradient.index_fill(0, rows[rows >= 0], 0).any()
        results = [
            ray_pass.color,
            *ray_pass.totals.T,
            sinks.density_gradient,
            sinks.feature_gradient,
            *tallies.T,
        ]
        return rows[rows >= 0], results + [gradient for gradient in found if gradient is not None]

    rows, actual = run()
    with use_backend("reference"):
        expected_rows, expected = run()
    assert torch.equal(rows.sort().values, expected_rows)
    for pair in zip(actual, expected, strict=True):
        assert_near(*pair)


@pytest.mark.parametrize("shading", ["samples", "rays", "harmonics"])
def test_march_rays_matches_finite_differences(shading):
    values, rays = random_values(shading=shading, size=(1, 1, 2), brick_share=1), random_rays(5)
    leaves = [tensor.double().requires_grad_() for tensor in VoxelField(values).parameters()]

    def render(log_density, features, network):
        field = VoxelField(replace(values, log_density=log_density, features=features, network=network))
        return tuple(vars(march_rays(field, rays.origins, rays.directions, (0.3, 0.5, 0.1))).values())

    assert render(*leaves)[2].max() > 0.5
    assert torch.autograd.gradcheck(render, leaves, fast_mode=True)


def by_rays(values, origins, directions):
    rendering = march_rays(VoxelField(values), origins, directions, (0.3, 0.5, 0.1))
    return rendering.color, rendering.depth, rendering.alpha


def in_double(values):
    names = "log_density", "features", "network"
    return replace(values, **{name: getattr(values, name).double() for name in names})


@pytest.mark.parametrize("kind", ["bounded", "forward", "unbounded"])
@pytest.mark.parametrize("shading", ["diffuse", "samples", "rays", "harmonics"])
def test_ray_gradients_match_finite_differences(kind, shading):
    values, rays = in_double(random_values(kind, shading, brick_share=0.6)), random_rays(7)
    leaves = [tensor[1:].double().requires_grad_() for tensor in (rays.origins, rays.directions)]
    assert by_rays(values, *leaves)[2].max() > 0.5
    assert torch.autograd.gradcheck(lambda *rays: by_rays(values, *rays), leaves, eps=1e-8, fast_mode=True)


@pytest.mark.parametrize("kind", ["bounded", "forward", "unbounded"])
def test_ray_gradients_match_the_reference(native_backend, kind):
    values, rays = random_values(kind), random_rays(60)

    def gradients():
        leaves = [tensor.clone().requires_grad_() for tensor in (rays.origins, rays.directions)]
        color, depth, alpha = by_rays(values, *leaves)
        losses = color.square().sum(), (depth * alpha).sum(), alpha.sum()
        return [part for loss in losses for part in torch.autograd.grad(loss, leaves, retain_graph=True)]

    actual = gradients()
    with use_backend("reference"):
        for found, expected in zip(actual, gradients(), strict=True):
            assert expected.any()
            assert_near(found, expected)


@pytest.mark.parametrize("top_entries", [0, 10**4], ids=["all branches", "dense"])
def test_the_tree_leads_to_every_step_that_lies_in_a_cell_of_its_level(top_entries, monkeypatch):
    monkeypatch.setattr("recon.voxel.tree.TOP_ENTRIES_A_BRICK", top_entries)
    grid, rays = random_values().grid, random_rays(60)
    assert (grid.tree.top_level, grid.tree.deepest) == (2 if top_entries else 0, 2)
    cells = {
        (*cell, level): number
        for number, (cell, level) in enumerate(zip(grid.cells.tolist(), grid.levels.tolist(), strict=True))
    }
    expected = []
    for ray, start, unit, length, *_ in zip(*reference._segments(grid, rays), strict=True):
        for level in range(3):
            paths = torch.arange(float(rays.offsets[ray]), float(length) * 2**level)
            found = (
                cells.get((*cell, level))
                for cell in (start * 2**level + paths[:, None] * unit).int().tolist()
            )
            expected += [[cell, int(ray)] for cell in found if cell is not None]
    samples = march(grid, None, rays, Stepping(1, 0, 0), workspace())
    assert len(expected) > 100 and sorted(samples.places[:, [s.CELL, s.RAY]].tolist()) == sorted(expected)


def test_the_distortion_is_the_double_sum():
    values = random_values()
    samples = reference.march(values.grid, values.log_density, random_rays(20), values.stepping)
    weights, path, ray = (
        samples.values[:, s.SAMPLE_WEIGHT],
        samples.values[:, s.PATH],
        samples.places[:, s.RAY],
    )
    pairs = (ray[:, None] == ray) * weights[:, None] * weights * (path[:, None] - path).abs()
    totals = reference.composite(samples, weights, weights[:, None])[1]
    assert_near(totals[:, s.DISTORTION].sum(), pairs.sum())


def test_even_fog_follows_beer_and_lambert(backend):
    space = make_space()
    grid = Grid.of_cells(space, space.all_cells())
    features = torch.tensor([0.0, 30, -30, 0]).repeat(grid.rows, 1)
    values = GridValues(
        grid,
        torch.full((grid.rows, 1), math.log(0.03)),
        features,
        torch.zeros(68, 32),
        "diffuse",
        Stepping(0.5, 0, 0),
    )
    rendering = march_rays(VoxelField(values), torch.tensor([0.0, 0, -2]), torch.tensor([0.0, 0, 1]))
    alpha = 1 - math.exp(-0.03 * 36)
    torch.testing.assert_close(rendering.color, alpha * torch.tensor([0.5, 1, 0]))


@pytest.mark.parametrize("kind", ["bounded", "forward", "unbounded"])
def test_a_samples_depth_leads_back_to_its_cell(kind):
    values, rays = random_values(kind), random_rays(50)
    samples = march(values.grid, None, rays, Stepping(1, 0, 0), workspace())
    ray = samples.places[:, s.RAY]
    world = rays.origins[ray] + samples.values[:, s.SAMPLE_DEPTH, None] * rays.directions[ray]
    mapped = torch.nn.functional.pad(world, (0, 1), value=1) @ values.grid.charts[:, :16].view(-1, 4, 4).mT
    places = values.grid.cells[samples.places[:, s.CELL]] + samples.values[:, :3]
    places /= 2 ** samples.places[:, s.LEVEL, None]
    assert (mapped[..., :3] / mapped[..., 3:] - places).norm(dim=2).amin(0).max() < 0.01


@pytest.mark.parametrize(("brick_share", "count"), [(0.0, 9), (0.3, 0)], ids=["no cells", "no rays"])
def test_nothing_gives_the_background_and_zero_gradients(backend, brick_share, count):
    field, rays = VoxelField(random_values(brick_share=brick_share)), random_rays(count)
    leaves = [tensor.requires_grad_() for tensor in field.parameters()]
    color = march_rays(field, rays.origins, rays.directions, (0.5, 0.5, 0.5)).color
    assert color.shape == (count, 3) and (color == 0.5).all()
    assert not any(gradient.any() for gradient in torch.autograd.grad(color.sum(), leaves))


def test_broken_rays_stay_inside_the_grid(backend):
    values = random_values("unbounded")
    numbers = torch.tensor([0.0, 1.0, 3e6, math.nan, math.inf, -1e30])
    vectors = torch.cartesian_prod(numbers, numbers, numbers)
    samples = march(
        values.grid,
        values.log_density,
        Rays(vectors.flip(0), vectors, torch.zeros(len(vectors))),
        values.stepping,
        workspace(),
    )
    cells = samples.places[:, s.CELL]
    assert ((cells >= 0) & (cells < len(values.grid.cells))).all()
