"""Train a voxel grid or a point cloud from a scene file.

examples:
  recon train --config scene.yaml
  recon train --config scene.yaml --set model=voxel --set train.max_minutes=2
  recon train --config runs/lego-points/config.yaml --resume
"""

import argparse
from pathlib import Path

from recon.training.distributed import launched_rank
from recon.training.loop import train
from recon.training.settings import load_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, metavar="FILE", help="the scene file")
    parser.add_argument(
        "--set",
        action="extend",
        nargs="+",
        default=[],
        metavar="KEY=VALUE",
        help="overrides a setting, such as train.steps=2000",
    )
    parser.add_argument(
        "--resume",
        action="store_true",
        help="continue from the output folder's last checkpoint, if it has one",
    )
    parser.add_argument("--view", action="store_true", help="watch the training in a browser")
    parser.add_argument("--port", type=int, default=8080, help="the viewer's port (default: %(default)s)")


def run(args: argparse.Namespace) -> None:
    settings = load_settings(args.config, args.set)
    if not args.view or launched_rank() != 0:
        train(settings, resume=args.resume)
        return
    from recon.viewer.live import watching

    with watching(args.port, settings.folder.name, settings.scene.background_color) as view:
        view.linger(train(settings, resume=args.resume, callback=view))
