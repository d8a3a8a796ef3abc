"""The voxel field: density and colour features on a sparse grid."""

from recon.voxel import self_check as self_check
from recon.voxel.field import VoxelField as VoxelField
from recon.voxel.field import march_rays
from recon.voxel.learner import VoxelLearner as VoxelLearner
from recon.voxel.own_grid import VoxelGrid
from recon.voxel.settings import VoxelSettings as VoxelSettings

__all__ = ["VoxelGrid", "march_rays"]
