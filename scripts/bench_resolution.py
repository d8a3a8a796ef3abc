"""Trains one scene's voxel grid at resolutions that double, and reports how memory grows.

`voxel.max_voxels` is lifted, so only the scene decides how many voxels there are. Each run has a process of
its own.
"""

import argparse
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from recon.training.checkpoint import checkpoint_paths
from recon.training.loop import train
from recon.training.settings import load_settings


def measure(scene: Path, resolution: int, steps: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        overrides = {"model": "voxel", "scene.path": scene, "output": folder, "train.steps": steps}
        overrides |= {"voxel.resolution": resolution, "voxel.max_voxels": min(resolution**3, 2**23)}
        run = train(load_settings(overrides=overrides))
        newest = next(iter(checkpoint_paths(Path(folder)).values()))
        return {**(run.metrics or {}), "state_mb": newest.stat().st_size / 1e6}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path)
    parser.add_argument("--resolutions", type=int, nargs="+", default=[80, 160, 320])
    parser.add_argument("--steps", type=int, default=1500)
    args = parser.parse_args()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        results = [pool.submit(measure, args.scene, side, args.steps).result() for side in args.resolutions]
    print("| resolution | voxels | grid and optimizer MB | growth | peak MB |")
    print("| --- " * 5 + "|")
    for side, result, before in zip(args.resolutions, results, [None, *results], strict=False):
        growth = f"{result['state_mb'] / before['state_mb']:.1f} ×" if before else ""
        print(
            f"| {side} | {result['primitives']:,} | {result['state_mb']:,.0f} | {growth} "
            f"| {result['peak_memory_mb']:,.0f} |"
        )


if __name__ == "__main__":
    main()
