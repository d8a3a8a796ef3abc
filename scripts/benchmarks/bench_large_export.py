"""Measures the memory that `recon export` takes for each splat format, on Linux. Fails past 3 GB.

The source is a PLY of generated hills, with three cameras that each see all of them.

  python scripts/benchmarks/bench_large_export.py /tmp/hills --gaussians 5000000
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

OUTPUTS = ["a.ply", "a.glb", "a.splat", "a.spz", "a.sog", "a.html", "streamed/lod-meta.json"]
MOST_BYTES = 3e9


def generate(folder: Path, count: int) -> None:
    """In a process of its own, since a child's peak memory starts at its parent's."""
    import torch
    from PIL import Image

    import recon

    torch.manual_seed(0)
    ground = 2 * torch.rand(count, 2) - 1
    gaussians = recon.Gaussians(
        means=torch.cat([ground, 0.1 * (5 * ground).sin().prod(1, keepdim=True)], 1),
        log_scales=torch.randn(count, 3) / 2 - torch.tensor(count / 2).log() / 2,
        quaternions=torch.randn(count, 4),
        opacity_logits=2 * torch.randn(count, 1),
        sh_dc=(9 * ground[:, [0, 1, 0]]).sin() + torch.randn(count, 3) / 4,
        sh_rest=torch.empty(count, 3, 15).normal_(std=0.04),
        antialiased=True,
    )
    recon.save_splats(gaussians, folder / "hills.ply")
    frames = []
    for number, position in enumerate([(2, 0, 2), (-1, 2, 2), (-1, -2, 2)]):
        Image.new("RGB", (800, 600), "grey").save(folder / f"{number}.png")
        pose = recon.Camera.look_at(position, (0, 0, 0), (0, 0, 1), 800, 600, 50).world_from_camera
        frames.append({"file_path": f"{number}.png", "transform_matrix": (pose * [1, -1, -1, 1]).tolist()})
    (folder / "transforms_train.json").write_text(json.dumps({"camera_angle_x": 1.1, "frames": frames}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "folder", type=Path, help="for the source, which a later call reuses, and the exports"
    )
    parser.add_argument("--gaussians", type=int, default=5_000_000)
    parser.add_argument("--outputs", nargs="+", choices=OUTPUTS, default=OUTPUTS)
    args = parser.parse_args()
    source, peaks = args.folder / str(args.gaussians) / "hills.ply", []
    if not source.exists():
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(generate, (source.parent, args.gaussians))
    print("| output | MB | peak memory, GB | CPU seconds |\n| --- | --- | --- | --- |")
    for name in args.outputs:
        output = args.folder / "exports" / name
        command = [sys.executable, "-m", "recon", "export", source, "--scene", source.parent, "-o", output]
        process = subprocess.Popen([*command, "--as", "splats", "--overwrite"], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"The export of {name} failed.")
        size = sum(file.stat().st_size for file in (output.parent.rglob("*.*") if "/" in name else [output]))
        peaks.append(1024 * usage.ru_maxrss)
        seconds = usage.ru_utime + usage.ru_stime
        print(f"| `{name}` | {size / 1e6:.0f} | {peaks[-1] / 1e9:.2f} | {seconds:.0f} |", flush=True)
    sys.exit(max(peaks) > MOST_BYTES)


if __name__ == "__main__":
    main()
