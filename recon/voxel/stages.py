"""From coarse to fine: the first grid, and the changes of grid that follow it."""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from recon.data.covering import covering_views
from recon.data.sampling import generator_for
from recon.errors import InputError
from recon.field.protocol import Job
from recon.voxel.bounds import find_space, log_space
from recon.voxel.counts import count_views
from recon.voxel.grid import Grid
from recon.voxel.recipe import Recipe
from recon.voxel.resampling import fitted, with_neighbours
from recon.voxel.settings import VoxelSettings
from recon.voxel.shading import CHANNELS, initial_network, widened
from recon.voxel.sizes import Sizes
from recon.voxel.timeline import Event
from recon.voxel.trainer import GridTrainer
from recon.voxel.values import GridValues

ALPHA_AT_POINTS = 0.3  # in the coarse grid
SOLID_DENSITY = 0.02  # the fine grid is fitted around denser cells
FIRST_DENSITY = 1.0  # of the fine grid, at most; an opaque surface passes no gradient to what it hides
FIRST_FINE_SIZE = 0.75  # of the coarse resolution, at least
GAUGE_RESOLUTION = 39  # at which a scene's surface is counted, as a shell's cells grow by the cube
COARSE_MIN_USAGE, MIN_USAGE = 3e-3, 3e-4  # of a typical cell's
USAGE_EXPONENT = 1.5  # a forward scene's usage is divided by this power of the view count
COUNT_EXPONENT = 0.1
RECOUNTED_VIEWS = 32
RECOUNT_RAYS_A_CELL = 0.7


@dataclass(frozen=True)
class Stages:
    settings: VoxelSettings
    job: Job
    recipe: Recipe
    sizes: Sizes

    @property
    def doublings(self) -> int:
        first = FIRST_FINE_SIZE * self.recipe.size.coarse_resolution
        return min(max(int(math.log2(self.sizes.resolution / first)), 0), 3)

    def trainer_of(self, values: GridValues) -> GridTrainer:
        tapers = self.settings.voxel_rate == "visible"
        return GridTrainer(values, self.job.optimizer, self.recipe.rates, tapers)

    def start(self) -> GridTrainer:
        job, size, marching = self.job, self.recipe.size, self.recipe.marching
        resolution = min(size.coarse_resolution, self.sizes.resolution)
        space = find_space(job.scene, self.settings, job.background, resolution)
        grid = Grid(space, space.all_cells().to(job.device))
        values = GridValues(
            grid,
            log_density=torch.full((grid.rows, 1), math.log(marching.initial_alpha), device=job.device),
            features=torch.zeros(grid.rows, CHANNELS["diffuse"], device=job.device),
            network=initial_network(size.width, generator_for(job.seed, "network")).to(job.device),
            shading="diffuse",
            stepping=marching.stepping(marching.coarse_min_alpha),
        )
        if job.scene.points is not None:  # a head start, or fog near the cameras can win the race
            cells = grid.locate(job.scene.points.positions.to(job.device))
            values.log_density[grid.corners[cells]] = math.log(ALPHA_AT_POINTS)
        trainer = self.trainer_of(values)
        if self.settings.voxel_rate != "none":
            counts = count_views(grid, [view.camera for view in job.scene.train], job.ranks)
            min_views = self.settings.min_views or min(
                3 if space.kind == "bounded" else 1, len(job.scene.train)
            )
            if counts.max() < min_views:
                raise InputError(
                    f"no part of the grid is seen by {min_views} views; check the "
                    "poses, voxel.bounds and voxel.min_views"
                )
            frozen = counts < min_views
            # Around an object, what few views see is empty. Elsewhere it is the background, and must learn.
            linear = self.settings.voxel_rate == "coarse" or space.kind == "bounded"
            trainer.set_counts(counts * ~frozen, 1.0 if linear else COUNT_EXPONENT)
            trainer.freeze(frozen[:, 0])
        return trainer

    def advance(self, trainer: GridTrainer, event: Event, rays: int, factor: float = 2) -> GridTrainer:
        """`rays` were drawn since the last event. An upsampling refines by `factor`."""
        if (network := trainer.values.network).shape[1] < self.recipe.size.width:
            trainer.set_network(
                widened(network, self.recipe.size.width, generator_for(self.job.seed, "network"))
            )
        self.job.ranks.sum(trainer.usage)
        usage, least = trainer.usage, MIN_USAGE
        # Few rays reach the edges of a forward capture, yet new views look there.
        forward = trainer.grid.space.kind == "forward"
        if event == "fit":
            least = 0 if forward else COARSE_MIN_USAGE
        elif forward:
            usage = usage / self._views_of_cells(trainer) ** USAGE_EXPONENT
        typical = usage.square().sum() / usage.sum()  # of the cell that a ray ends in
        keep = usage > typical * least
        if rays < len(usage) or not keep.any():  # too few rays to tell an unused cell from an unvisited one
            keep = torch.ones_like(keep)
        if event == "fit":
            return self._fine_trainer(trainer, keep)
        keep = with_neighbours(trainer.grid, keep)
        trainer.prune(keep)
        if event == "upsample":
            self._recount(trainer)
            trainer.upsample(usage[keep], self.sizes.max_voxels, factor)
        return trainer

    def _fine_trainer(self, coarse: GridTrainer, keep: Tensor) -> GridTrainer:
        marching, old = self.recipe.marching, coarse.values
        solid = keep & (old.log_density[old.grid.corners, 0].amax(1) > math.log(SOLID_DENSITY))
        fit = partial(fitted, old.grid, solid if solid.any() else keep, coarse.usage)
        finer = self._room_for_detail(fit(GAUGE_RESOLUTION)[0])
        grid, resample, cell_length = fit(finer * self.sizes.resolution / 2**self.doublings)
        features = torch.nn.functional.pad(
            resample(old.features)[:, :3], (0, CHANNELS[self.settings.shading] - 3)
        )
        log_density = (resample(old.log_density) + math.log(cell_length)).clamp(
            math.log(4 * marching.min_alpha), math.log(FIRST_DENSITY)
        )
        stepping = marching.stepping(marching.min_alpha)
        trainer = self.trainer_of(
            GridValues(grid, log_density, features, old.network, self.settings.shading, stepping)
        )
        log_space(grid.space, self.job.scene, "Fine")
        self._recount(trainer)
        return trainer

    def _room_for_detail(self, gauge: Grid) -> float:
        """How much finer than planned a scene with little surface, such as one wall, can afford to be."""
        expected = max(len(gauge.cells), 1) * (self.sizes.resolution / GAUGE_RESOLUTION) ** 2
        room = math.sqrt(self.recipe.size.surface_share * self.sizes.max_voxels / expected)
        return max(min(room, self.sizes.finest / self.sizes.resolution, 2), 1)

    def _recount(self, trainer: GridTrainer) -> None:
        """Counts again, now that surfaces hide what lies behind them."""
        if self.settings.voxel_rate == "visible":
            trainer.set_counts(self._visible_counts(trainer), COUNT_EXPONENT)

    def _visible_counts(self, trainer: GridTrainer) -> Tensor:
        cameras = [view.camera for view in covering_views(self.job.scene.train, RECOUNTED_VIEWS)]
        log_density = trainer.values.log_density
        return count_views(trainer.grid, cameras, self.job.ranks, log_density, RECOUNT_RAYS_A_CELL) + 1

    def _views_of_cells(self, trainer: GridTrainer) -> Tensor:
        counts = self._visible_counts(trainer)[:, 0]
        return torch.cat([counts[corners].mean(1) for corners in trainer.grid.corners.split(1 << 18)])
