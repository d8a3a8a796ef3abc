import pytest

from recon.field.protocol import Job
from recon.voxel.recipe import Recipe
from recon.voxel.settings import VoxelSettings
from recon.voxel.stages import Stages
from tests.field.scenes import ball_scene


def first_fine_side(max_voxels, finest):
    stages = Stages(VoxelSettings(), Job(ball_scene(4), steps=10), Recipe(), 16, max_voxels, 0.1, finest)
    return float(stages.advance(stages.start(), "fit", rays=0).grid.space.cells.double().log().mean().exp())


@pytest.mark.parametrize(
    ("max_voxels", "finest", "gain"),
    [(10**6, 100, 2), (10**6, 24, 1.5), (10**6, 16, 1), (500, 100, 1)],
    ids=["at most twice", "no finer than the photos", "a resolution that was set", "no room"],
)
def test_a_budget_with_room_to_spare_buys_a_finer_grid(max_voxels, finest, gain):
    assert first_fine_side(max_voxels, finest) == pytest.approx(gain * first_fine_side(64, 16), rel=0.15)
