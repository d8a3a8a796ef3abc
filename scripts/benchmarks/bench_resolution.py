"""Reports how a voxel grid's memory grows as its resolution doubles.

The first table trains an object scene at each resolution, each run in a process of its own. The second holds
the geometry fixed: it takes the last run's surface, and builds a grid on it at each resolution.
"""

import argparse
import gc
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recon.data.sampling import spread_views
from recon.field.optimizer_settings import OptimizerSettings
from recon.field.ranks import Ranks
from recon.kernels.workspace import Workspace
from recon.training.loop import train
from recon.training.settings import load_settings
from recon.voxel.grid import Grid
from recon.voxel.rates import Rates
from recon.voxel.samples import Stepping
from recon.voxel.shading import CHANNELS, initial_network
from recon.voxel.sizes import GridSize
from recon.voxel.space import BRICK, Space, box_frame
from recon.voxel.trainer import GridTrainer
from recon.voxel.values import GridValues

SURFACE_VIEWS = 25


def trained(scene: Path, resolution: int, steps: int, unlimited: bool) -> tuple[dict[str, Any], np.ndarray]:
    """A run's metrics, and where the pixels of some of its views end."""
    with tempfile.TemporaryDirectory() as folder:
        overrides = {"model": "voxel", "scene.path": scene, "output": folder, "train.steps": steps}
        overrides |= {"voxel.resolution": resolution, "voxel.max_voxels": 2**23 if unlimited else None}
        run = train(load_settings(overrides=overrides))
        hits = []
        for view in spread_views(run.scene().train, SURFACE_VIEWS):
            rendering = run.field.render(view.camera, run.background)
            origins, directions = view.camera.rays()
            ends = origins + directions * rendering.depth.cpu()[..., None]
            hits.append(ends[rendering.alpha.cpu() > 0.5])
        return run.metrics or {}, torch.cat(hits).numpy()


def tensor_bytes() -> int:
    """Of all the tensors alive."""
    gc.collect()
    storages = (each.untyped_storage() for each in gc.get_objects() if issubclass(type(each), Tensor))
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


def built_on(surface: Tensor, resolution: int) -> tuple[int, float]:
    """The voxels and MB of a grid on these points, with its indices, gradients and optimizer state."""
    before = tensor_bytes()
    low, side = surface.amin(0), 1.001 * (surface.amax(0) - surface.amin(0)).max()
    space = Space("bounded", box_frame(low.double(), (low + side).double()), 0, 1, (resolution // BRICK,) * 3)
    grid = Grid(space, ((surface - low) / side * space.cells).int())
    tables = (torch.zeros(grid.rows, channels) for channels in (1, CHANNELS["samples"]))
    network, stepping = initial_network(GridSize.width, torch.Generator()), Stepping(1, 0, 0)
    trainer = GridTrainer(
        GridValues(grid, next(tables), next(tables), network, "samples", stepping),
        OptimizerSettings(),
        Rates(),
    )
    trainer.set_counts(torch.ones(grid.rows, 1))
    trainer.step(masked=False, ranks=Ranks(), workspace=Workspace(grid.device))
    return grid.rows, (tensor_bytes() - before) / 2**20


def growths(values: list[float]) -> list[str]:
    return ["", *(f"{after / before:.1f} ×" for before, after in pairwise(values))]


def print_table(columns: dict[str, list[Any]]) -> None:
    for row in [columns, ["---"] * len(columns), *zip(*columns.values(), strict=True)]:
        print(f"| {' | '.join(map(str, row))} |")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path)
    parser.add_argument("--resolutions", type=int, nargs="+", default=[80, 160, 320])
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--unlimited", action="store_true", help="lift the budget of voxel.max_voxels")
    args = parser.parse_args()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        runs = [
            pool.submit(trained, args.scene, side, args.steps, args.unlimited) for side in args.resolutions
        ]
    metrics, surfaces = zip(*(run.result() for run in runs), strict=True)
    print_table(
        {
            "resolution": args.resolutions,
            "voxels": [f"{each['primitives']:,}" for each in metrics],
            "growth": growths([each["primitives"] for each in metrics]),
            "peak MB": [f"{each['peak_memory_mb']:,.0f}" for each in metrics],
            "PSNR": [f"{each['psnr']:.2f}" for each in metrics],
        }
    )
    sides = [*args.resolutions, 2 * args.resolutions[-1]]
    voxels, sizes = zip(*(built_on(torch.from_numpy(surfaces[-1]), side) for side in sides), strict=True)
    print_table(
        {
            "resolution": sides,
            "voxels": [f"{count:,}" for count in voxels],
            "MB": [f"{size:,.0f}" for size in sizes],
            "growth": growths(list(sizes)),
        }
    )


if __name__ == "__main__":
    main()
