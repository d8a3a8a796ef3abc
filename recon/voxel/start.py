"""The first grid: coarse, with diffuse colours, and dense only where the scene is known to have something."""

import math
from dataclasses import dataclass

import torch

from recon.background.model import background_kind
from recon.data.sampling import generator_for
from recon.field.protocol import Job
from recon.voxel.bounds import find_space
from recon.voxel.grid import Grid
from recon.voxel.samples import Stepping
from recon.voxel.settings import VoxelSettings
from recon.voxel.shading import CHANNELS, initial_network
from recon.voxel.values import GridValues


@dataclass(frozen=True)
class Start:
    coarse_resolution: int = 48
    fog_density: float = 1e-4  # in a scene without points
    point_density: float = 0.3
    far_density: float = 1.0  # of the outermost cells, in a scene that fills its photos
    width: int = 64  # of the network

    def values(self, settings: VoxelSettings, job: Job, stepping: Stepping) -> GridValues:
        """Between a scene's points, cells are just too faint to be sampled, until a surface grows into them.

        Fog would learn fastest right before each camera, where it can copy that one photo.
        """
        scene, is_filled = job.scene, background_kind(job.scene, job.background) == "none"
        resolution = min(self.coarse_resolution, settings.resolution or self.coarse_resolution)
        space = find_space(scene, settings, is_filled, resolution)
        grid = Grid.of_cells(space, space.all_cells().to(job.device))
        log_density = torch.full((grid.rows, 1), math.log(self.fog_density), device=job.device)
        if scene.points is not None and len(seeded := grid.locate(scene.points.positions.to(job.device))):
            log_density.fill_(math.log(stepping.min_alpha / stepping.step / 2))
            log_density[grid.corners[seeded]] = math.log(self.point_density)
        if is_filled and space.kind != "bounded":
            outermost = ((grid.cells == 0) | (grid.cells == space.cells.to(job.device) - 1)).any(1)
            log_density[grid.corners[outermost]] = math.log(self.far_density)
        features = torch.zeros(grid.rows, CHANNELS["diffuse"], device=job.device)
        network = initial_network(self.width, generator_for(job.seed, "network")).to(job.device)
        return GridValues(grid, log_density, features, network, "diffuse", stepping)
