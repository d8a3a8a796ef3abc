import pytest
import torch

from recon.field.protocol import Job
from recon.voxel import reference
from recon.voxel.recipe import Recipe
from recon.voxel.settings import VoxelSettings
from recon.voxel.shading import initial_network, widened
from recon.voxel.sizes import Sizes
from recon.voxel.stages import Stages
from tests.field.scenes import ball_scene
from tests.voxel.test_bounds import SCENES


def first_fine_side(max_voxels, finest):
    stages = Stages(VoxelSettings(), Job(ball_scene(4), steps=10), Recipe(), Sizes(16, max_voxels, finest))
    return float(stages.advance(stages.start(), "fit", rays=0).grid.space.cells.double().log().mean().exp())


@pytest.mark.parametrize(
    ("max_voxels", "finest", "gain"),
    [(10**6, 100, 2), (10**6, 24, 1.5), (10**6, 16, 1), (500, 100, 1)],
    ids=["at most twice", "no finer than the photos", "a resolution that was set", "no room"],
)
def test_a_budget_with_room_to_spare_buys_a_finer_grid(max_voxels, finest, gain):
    assert first_fine_side(max_voxels, finest) == pytest.approx(gain * first_fine_side(64, 16), rel=0.15)


def test_the_final_grid_does_not_jump_where_a_plan_gains_a_doubling():
    def final_side(resolution):
        sizes = Sizes(resolution, 100 * resolution**2, 1000)
        stages = Stages(VoxelSettings(), Job(ball_scene(4), steps=10), Recipe(), sizes)
        cells = stages.advance(stages.start(), "fit", rays=0).grid.space.cells
        return stages.doublings, float(cells.double().log().mean().exp()) * 2**stages.doublings

    (fewer, below), (more, above) = final_side(71), final_side(72)
    assert more == fewer + 1 and above > 1.2 * 72
    assert below == pytest.approx(above, rel=0.1)


def test_a_widened_network_gives_the_same_colours_and_its_new_units_can_learn():
    generator = torch.Generator().manual_seed(0)
    narrow, (features, basis) = initial_network(32, generator), torch.randn(2, 200, 16, generator=generator)
    wide = widened(narrow, 64, generator).requires_grad_()
    colors = reference.network(wide, features, basis)
    torch.testing.assert_close(colors, reference.network(narrow, features, basis))
    colors.sum().backward()
    assert wide.grad[-4:-1, 32:].all() and wide.grad[64:96, :32].any(1).all()


@pytest.mark.parametrize(("kind", "keeps_all"), [("forward", True), ("bounded", False)])
def test_only_a_forward_scene_keeps_the_cells_that_few_rays_use(kind, keeps_all):
    def fine_grid(usage_of_the_rest):
        stages = Stages(VoxelSettings(kind=kind), Job(SCENES[kind], steps=10), Recipe(), Sizes(16, 10**6, 16))
        coarse = stages.start()
        coarse.values.log_density.zero_()
        coarse.usage.fill_(usage_of_the_rest)[:8] = 1
        return stages.advance(coarse, "fit", rays=10**6).grid

    rare, common = fine_grid(1e-5), fine_grid(1.0)
    same = rare.space.frame.equal(common.space.frame) and len(rare.cells) == len(common.cells)
    assert same == keeps_all


@pytest.mark.parametrize(("exponent", "keeps_all"), [(1.5, True), (0.0, False)])
def test_a_forward_scene_judges_a_cell_by_the_views_that_see_it(exponent, keeps_all, monkeypatch):
    monkeypatch.setattr("recon.voxel.stages.MIN_USAGE", 0.5)
    monkeypatch.setattr("recon.voxel.stages.USAGE_EXPONENT", exponent)
    stages = Stages(VoxelSettings(), Job(SCENES["forward"], steps=10), Recipe(), Sizes(16, 10**6, 16))
    trainer = stages.start()
    cells = len(trainer.grid.cells)
    trainer.usage.copy_(stages._views_of_cells(trainer) ** 1.5)
    assert (len(stages.advance(trainer, "prune", rays=10**6).grid.cells) == cells) == keeps_all
