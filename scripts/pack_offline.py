"""Fills a folder with what scripts/gpu_check.py needs on a machine with no network, and says how to run it.

That machine must have torch, numpy, scipy, imageio, ninja, PyYAML, tensorboard and tqdm. recon itself runs
from the checkout, uninstalled.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

PACKAGES = ["pydantic", "platformdirs", "psutil", "tifffile"]  # pip adds what these need
PLATFORMS = ["manylinux2014_x86_64", "manylinux_2_28_x86_64"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default="offline", help="default: %(default)s")
    parser.add_argument("--python", default="3.12", help="that machine's version; default: %(default)s")
    parser.add_argument("--scene", type=Path, help="a folder to take along, which must have poses")
    parser.add_argument("--max-mib", type=float, default=56, help="leaves room for the checkout in 64")
    args = parser.parse_args()
    if args.output.exists():
        parser.error(f"{args.output} exists; remove it, or name another --output")
    if args.scene and not args.scene.is_dir():
        parser.error(f"{args.scene} is not a folder")

    wheels = [
        "--only-binary=:all:",
        f"--python-version={args.python}",
        *(f"--platform={p}" for p in PLATFORMS),
    ]
    install = ["install", "--quiet", "--no-compile", f"--target={args.output / 'site'}", *wheels, *PACKAGES]
    if subprocess.run([sys.executable, "-m", "pip", *install]).returncode:
        sys.exit(f"pip could not get {', '.join(PACKAGES)} for Python {args.python}")
    command = f"PYTHONPATH=.:{args.output / 'site'} python3 scripts/gpu_check.py"
    if args.scene:
        shutil.copytree(args.scene, args.output / "scene")
        command += f" --scene {args.output / 'scene'}"
    mebibytes = sum(path.stat().st_size for path in args.output.rglob("*") if path.is_file()) / 2**20
    if mebibytes > args.max_mib:
        sys.exit(f"{args.output} holds {mebibytes:.0f} MiB, more than --max-mib; take a smaller scene")
    print(f"{args.output} holds {mebibytes:.0f} MiB. Copy it with the checkout, and run there:\n{command}")


if __name__ == "__main__":
    main()
