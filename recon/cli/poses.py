"""Estimate camera poses from photos or a video.

Writes a COLMAP scene and names the photos that could not be placed. A run that was stopped continues where it
left off. Nothing is written among the photos.
"""

import argparse
from pathlib import Path

from recon.console import command_line
from recon.data import limits
from recon.data.poses.estimate import (
    CAMERA_MODELS,
    MIN_PHOTOS,
    PoseOptions,
    estimate_poses,
)
from recon.data.poses.footage import find_footage
from recon.data.poses.sources import find_masks
from recon.data.settings import SceneSettings
from recon.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    defaults = PoseOptions()
    parser.add_argument("source", type=Path, help="a folder of photos, or a video")
    parser.add_argument(
        "-o", "--output", type=Path, help="a new folder for the scene (default: one in the cache folder)"
    )
    parser.add_argument(
        "--lens", choices=CAMERA_MODELS, default=defaults.lens, help="the lens model (default: %(default)s)"
    )
    parser.add_argument(
        "--matching",
        choices=("auto", "exhaustive", "sequential"),
        default=defaults.matching,
        help="compare all pairs, or neighbours by name (default: neighbours by name, looks and GPS)",
    )
    parser.add_argument(
        "--frames",
        type=int,
        default=defaults.video_frames,
        help="how many frames to take from a video (default: %(default)s)",
    )


def run(args: argparse.Namespace) -> None:
    source, output = args.source.expanduser(), args.output and args.output.expanduser()
    if not MIN_PHOTOS <= args.frames <= limits.MAX_VIEWS:
        raise InputError(f"--frames must be from {MIN_PHOTOS} to {limits.MAX_VIEWS:,}, not {args.frames}.")
    if not (footage := find_footage(source)):
        problem = "holds no photos or video" if source.exists() else "does not exist"
        raise InputError(f"{source} {problem}. Give a folder of photos, or a video.")
    if output and not footage.is_video and output.resolve().is_relative_to(footage.folder.resolve()):
        raise InputError(f"--output {output} is among the photos. Choose a folder outside {footage.folder}.")
    masks = find_masks(footage, SceneSettings(path=source))
    result = estimate_poses(footage, masks, output, PoseOptions(args.lens, args.matching, args.frames))
    print(f"{result.summary()}.\nTrain on them with: {command_line('recon', 'train', result.folder)}")
