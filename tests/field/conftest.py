import pytest

from recon.field.protocol import Job
from recon.points import PointLearner, PointSettings
from recon.voxel import VoxelLearner, VoxelSettings
from tests.field.scenes import SMALL_GRID


@pytest.fixture(params=["points", "voxel"])
def learner_for(request):
    def make(scene, steps=200, state=None, **options):
        job = Job(scene, steps=steps, **options)
        if request.param == "points":
            return PointLearner(PointSettings(max_points=400), job, state)
        return VoxelLearner(VoxelSettings(resolution=24), job, state, SMALL_GRID)

    return make
