"""The coarse-to-fine schedule: the first grid, and the changes of grid that follow it."""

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
from recon.voxel.refine import fitted, with_neighbours
from recon.voxel.samples import Stepping
from recon.voxel.settings import VoxelSettings
from recon.voxel.shading import CHANNELS, initial_network, widened
from recon.voxel.sizes import Sizes
from recon.voxel.trainer import TABLES, GridTrainer
from recon.voxel.values import GridValues


@dataclass(frozen=True)
class Stages:
    settings: VoxelSettings
    job: Job
    recipe: Recipe
    sizes: Sizes

    @property
    def doublings(self) -> int:
        first = self.recipe.first_fine_size * self.recipe.coarse_resolution
        return min(max(int(math.log2(self.sizes.resolution / first)), 0), 3)

    def events(self) -> list[tuple[float, str]]:
        """What happens to the grid, by progress."""
        half, full = self.recipe.half_size_at, self.recipe.full_size_at
        fine = [(at, "upsample") for at in (half / 3, half, full)[3 - self.doublings :]]
        fine += [
            (at, "prune") for at in ((half + full) / 2, *(full + later for later in self.recipe.later_prunes))
        ]
        coarse = self.recipe.coarse_share
        return [(coarse, "fit"), *((coarse + at * (1 - coarse), event) for at, event in sorted(fine))]

    @property
    def events_to_full_size(self) -> int:
        return len(self.events()) - len(self.recipe.later_prunes)

    def start(self) -> GridTrainer:
        job, recipe = self.job, self.recipe
        space = find_space(
            job.scene,
            self.settings,
            job.background,
            recipe,
            min(recipe.coarse_resolution, self.sizes.resolution),
        )
        grid = Grid(space, space.all_cells().to(job.device))
        values = GridValues(
            grid,
            log_density=torch.full((grid.rows, 1), math.log(recipe.initial_alpha), device=job.device),
            features=torch.zeros(grid.rows, CHANNELS["diffuse"], device=job.device),
            network=initial_network(recipe.width, generator_for(job.seed, "network")).to(job.device),
            shading="diffuse",
            stepping=Stepping(recipe.step, recipe.coarse_min_alpha, recipe.min_transmittance),
        )
        if job.scene.points is not None:  # a head start, or fog near the cameras can win the race
            cells = grid.locate(job.scene.points.positions.to(job.device))
            values.log_density[grid.corners[cells]] = math.log(recipe.alpha_at_points)
        trainer = GridTrainer(values, job.optimizer, recipe)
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
            trainer.set_counts(counts * ~frozen, 1.0 if linear else recipe.count_exponent)
            trainer.freeze(frozen[:, 0])
        return trainer

    def advance(self, trainer: GridTrainer, event: str, rays: int, factor: float = 2) -> GridTrainer:
        """`rays` were drawn since the last event. An upsampling refines by `factor`."""
        if (network := trainer.values.network).shape[1] < self.recipe.width:
            trainer.set_network(widened(network, self.recipe.width, generator_for(self.job.seed, "network")))
        self.job.ranks.sum(trainer.usage)
        usage, least = trainer.usage, self.recipe.min_usage
        # Few rays reach the edges of a forward capture, yet new views look there.
        forward = trainer.grid.space.kind == "forward"
        if event == "fit":
            least = 0 if forward else self.recipe.coarse_min_usage
        elif forward:
            usage = usage / self._views_of_cells(trainer) ** self.recipe.usage_exponent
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
        recipe, old = self.recipe, coarse.values
        solid = keep & (old.log_density[old.grid.corners, 0].amax(1) > math.log(recipe.solid_density))
        fit = partial(fitted, old.grid, solid if solid.any() else keep, coarse.usage)
        finer = self._room_for_detail(fit(recipe.gauge_resolution)[0])
        grid, resample, cell_length = fit(finer * self.sizes.resolution / 2**self.doublings)
        features = torch.nn.functional.pad(
            resample(old.features)[:, :3], (0, CHANNELS[self.settings.shading] - 3)
        )
        log_density = (resample(old.log_density) + math.log(cell_length)).clamp(
            math.log(4 * recipe.min_alpha), math.log(recipe.first_density)
        )
        stepping = Stepping(recipe.step, recipe.min_alpha, recipe.min_transmittance)
        trainer = GridTrainer(
            GridValues(grid, log_density, features, old.network, self.settings.shading, stepping),
            self.job.optimizer,
            recipe,
            tapers=self.settings.voxel_rate == "visible",
        )
        log_space(grid.space, self.job.scene, "Fine")
        self._recount(trainer)
        return trainer

    def _room_for_detail(self, gauge: Grid) -> float:
        """How much finer than planned a scene with little surface, such as one wall, can afford to be."""
        expected = max(len(gauge.cells), 1) * (self.sizes.resolution / self.recipe.gauge_resolution) ** 2
        room = math.sqrt(self.recipe.surface_share * self.sizes.max_voxels / expected)
        return max(min(room, self.sizes.finest / self.sizes.resolution, 2), 1)

    def _recount(self, trainer: GridTrainer) -> None:
        """Counts again, now that surfaces hide what lies behind them."""
        if self.settings.voxel_rate == "visible":
            trainer.set_counts(self._visible_counts(trainer), self.recipe.count_exponent, TABLES)

    def _visible_counts(self, trainer: GridTrainer) -> Tensor:
        cameras = [view.camera for view in covering_views(self.job.scene.train, self.recipe.recounted_views)]
        return (
            count_views(
                trainer.grid,
                cameras,
                self.job.ranks,
                trainer.values.log_density,
                self.recipe.recount_rays_a_cell,
            )
            + 1
        )

    def _views_of_cells(self, trainer: GridTrainer) -> Tensor:
        counts = self._visible_counts(trainer)[:, 0]
        return torch.cat([counts[corners].mean(1) for corners in trainer.grid.corners.split(1 << 18)])
