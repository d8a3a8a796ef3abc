"""Train 3D Gaussians or a voxel grid on a capture, a folder of photos or a video.

examples:
  recon train photos/
  recon train photos/ --length quick
  recon train walk.mp4 --set model=voxel train.max_minutes=2
  recon train scene.yaml
  recon train runs/photos-points --resume
"""

import argparse
import os
from pathlib import Path
from typing import get_args

from recon.errors import InputError
from recon.training.distributed import launched_rank
from recon.training.folder import belongs_to_run
from recon.training.loop import train
from recon.training.settings import Length, Settings, load_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path",
        nargs="?",
        metavar="PATH",
        help="a capture, a folder of photos, a video, a scene file, or a run to resume",
    )
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help="a scene file; PATH replaces its scene.path"
    )
    parser.add_argument(
        "--set",
        action="extend",
        nargs="+",
        default=[],
        metavar="KEY=VALUE",
        help="overrides a setting, such as train.steps=2000",
    )
    parser.add_argument(
        "--length",
        choices=get_args(Length),
        help="how long to train: usually at most 3.5, 10 (normal, the default) or 30 minutes",
    )
    parser.add_argument(
        "--resume",
        action="store_true",
        help="continue from the output folder's last checkpoint, if it has one",
    )
    parser.add_argument("--view", action="store_true", help="watch the training in a browser")
    parser.add_argument("--port", type=int, default=8080, help="the viewer's port (default: %(default)s)")


def run(args: argparse.Namespace) -> None:
    settings = _settings(args)
    if not args.view or launched_rank() != 0:
        train(settings, resume=args.resume)
        return
    from recon.viewer.live import watching

    with watching(args.port, settings.folder.name, settings.scene.background_color) as view:
        view.linger(train(settings, resume=args.resume, callback=view))


def _settings(args: argparse.Namespace) -> Settings:
    path, overrides = args.path, list(args.set)
    if path is None and overrides and "=" not in overrides[-1] and os.path.exists(overrides[-1]):
        path = overrides.pop()  # --set takes every word after it
    if path is None and args.config is None and not overrides:
        raise InputError(
            "Say what to train on: recon train PATH, with a capture, photos, a video or a scene file."
        )
    scene_file = _scene_file(Path(os.path.expanduser(path))) if path else None
    if scene_file and args.config:
        raise InputError(f"Both {path} and --config {args.config} give the settings. Leave one out.")
    if args.length:
        overrides.append(f"train.length={args.length}")
    return load_settings(scene_file or args.config, overrides, capture=None if scene_file else path)


def _scene_file(path: Path) -> Path | None:
    """A run's folder stands for its config.yaml."""
    if os.path.isdir(path):
        config = path / "config.yaml"
        return config if config.is_file() and belongs_to_run(config) else None
    return path if path.suffix.lower() in (".yaml", ".yml") else None
