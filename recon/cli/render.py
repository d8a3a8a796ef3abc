"""Render colour, depth, alpha and normals along a camera path, as an MP4 or as images.

examples:
  recon render runs/demo-points
  recon render runs/demo-points --path cameras --channels color depth --output tour.mp4
  recon render runs/demo-points --subject --clean --elevation 30 --seconds 10
  recon render runs/demo-points --path camera_path.json --output frames
  recon render runs/house --panorama --size 4096 2048
  recon render runs/flight --orthophoto --output map.tif
"""

import argparse
import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from tqdm import tqdm

from recon.cli.orthophoto import add_orthophoto_options, render_orthophoto, wants_orthophoto
from recon.cli.source import (
    COORDINATE,
    HELP,
    TOO_LARGE,
    Source,
    add_selection_options,
    add_source_options,
    open_source,
    user_path,
    within,
)
from recon.data import Camera
from recon.data.camera import fitted
from recon.data.sphere import Panorama, with_faces_joined
from recon.errors import InputError
from recon.export.files import refuse_to_overwrite, staging
from recon.export.nerfstudio import input_from_nerfstudio, read_camera_path, transforms_json
from recon.export.ownership import begins_with
from recon.export.panorama import AllAround, level_panorama, tag_as_spherical
from recon.export.paths import Tour, is_route, retimed
from recon.export.pictures import ColorScale, paint_normals, to_bytes
from recon.export.selection import Selection, selected
from recon.export.video import write_video
from recon.field.surface import Surface
from recon.training.out_of_memory import advice_on_memory

CHANNELS = ("color", "depth", "alpha", "normals")
FPS = 30.0
ORBIT_SECONDS = 6
PANORAMA_SIZE = 2048, 1024
ORBIT_FLAGS = ("centre", "radius", "elevation")
MOST_FRAMES = 99_999
FRAME_SIGNATURE = rb"\x89PNG.{33}tEXtSoftware\0recon render"

Frame = tuple[Surface | None, dict[str, np.ndarray]]  # with a picture for each channel


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=user_path, help=HELP)
    parser.add_argument(
        "-o",
        "--output",
        type=user_path,
        help="an .mp4, or a folder for images (default: renders/<path>.mp4 in the run)",
    )
    parser.add_argument(
        "--path",
        metavar="orbit|cameras|FILE",
        help="an orbit, a tour of the training cameras, or a camera-path file "
        "(default: the tour for a walk or a flight, and else the orbit)",
    )
    parser.add_argument(
        "--dataparser-transforms",
        type=user_path,
        metavar="FILE",
        help="for a path drawn in nerfstudio: that run's dataparser_transforms.json",
    )
    parser.add_argument(
        "--channels",
        nargs="+",
        choices=CHANNELS,
        default=["color"],
        help="what to draw, side by side in a video (default: color)",
    )
    parser.add_argument(
        "--centre",
        "--center",
        type=COORDINATE,
        nargs=3,
        metavar=("X", "Y", "Z"),
        help="orbit: what it looks at",
    )
    parser.add_argument(
        "--radius", type=within(float, 1e-12, 1e15), help="orbit: its distance from the centre"
    )
    parser.add_argument("--elevation", type=within(float, -90, 90), help="orbit: degrees above the centre")
    length = parser.add_mutually_exclusive_group()
    length.add_argument(
        "--seconds",
        type=within(float, 0.01, 3600),
        help=f"the length (default: {ORBIT_SECONDS} for an orbit)",
    )
    length.add_argument("--frames", type=within(int, 1, MOST_FRAMES), help="the length in frames, instead")
    parser.add_argument(
        "--fps", type=within(float, 0.1, 240), help=f"frames a second (default: the path file's, or {FPS:g})"
    )
    parser.add_argument(
        "--size",
        type=within(int, 1, 8192),
        nargs=2,
        metavar=("W", "H"),
        help="of a frame, in pixels (default: as trained, or the path file's)",
    )
    parser.add_argument(
        "--panorama",
        action="store_true",
        help="level 360° equirectangular frames (default size: {} {})".format(*PANORAMA_SIZE),
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the output if it exists")
    add_orthophoto_options(parser)
    add_selection_options(parser)
    add_source_options(parser)


@advice_on_memory(TOO_LARGE)
def run(args: argparse.Namespace) -> None:
    source = open_source(args.source, args)
    if wants_orthophoto(args):
        return render_orthophoto(source, args)
    args.path = args.path or _usual_path(source, args)
    cameras, fps = _cameras(source, args)  # before the work, so that a mistake shows at once
    output: Path = args.output or source.default_output(f"renders/{Path(args.path).stem}.mp4")
    is_video = output.suffix.lower() == ".mp4"
    if re.fullmatch(r"\.(gif|mov|avi|webm|mkv|png|jpe?g)", output.suffix.lower()):
        raise InputError(f"--output {output}: give an .mp4 file, or a folder for PNG images.")
    if not args.overwrite:
        refuse_to_overwrite(output)
    source = selected(source, Selection.of(source, args.subject, args.clean, args.bounds))
    if source.focus and args.path == "orbit":
        cameras, fps = _cameras(source, args)
    if args.panorama:
        cameras = [level_panorama(camera, source.up, *(args.size or PANORAMA_SIZE)) for camera in cameras]
    frames = _frames(source, cameras, args.channels)
    with advice_on_memory(source.memory_advice(cameras[0], "Rendering ran out of memory. Lower --size.")):
        if is_video:
            write_video((_side_by_side(pictures.values()) for _, pictures in frames), fps, output)
            if args.panorama and len(args.channels) == 1:
                tag_as_spherical(output)
        else:
            _write_images(frames, args.channels, source.transform.scale, output)
    print(f"Wrote {output}: {len(cameras)} frames of {cameras[0].width} × {cameras[0].height}")


def _usual_path(source: Source, args: argparse.Namespace) -> str:
    has_a_middle = args.subject or args.bounds or any(getattr(args, flag) is not None for flag in ORBIT_FLAGS)
    has_panoramas = len(with_faces_joined(source.cameras)) < len(source.cameras)
    is_a_place = has_panoramas or is_route(list(source.cameras.values()))
    return "cameras" if is_a_place and not has_a_middle else "orbit"


def _cameras(source: Source, args: argparse.Namespace) -> tuple[list[Camera], float]:
    """The path in the normalised frame, and its frame rate."""
    for flag in ORBIT_FLAGS:
        if args.path != "orbit" and getattr(args, flag) is not None:
            raise InputError(f"--{flag} shapes an orbit. Leave it or --path out.")
    if args.path not in ("orbit", "cameras"):
        return _cameras_from_file(source, args)
    if args.dataparser_transforms:
        raise InputError("--dataparser-transforms goes with a camera-path file. Give one with --path.")
    trained, fps = list(with_faces_joined(source.cameras).values()), args.fps or FPS
    framing = source.framing().sized(*args.size) if args.size else source.framing()
    frames = _chosen_frames(args, fps)
    if args.path == "orbit":
        centre = args.centre and source.transform.to_normalised(np.array(args.centre))
        radius = args.radius and args.radius * source.transform.scale
        return source.orbit(
            framing, frames or max(1, round(ORBIT_SECONDS * fps)), centre, radius, args.elevation
        ), fps
    if not trained:
        raise InputError(f"{source.path} has no cameras. Name its capture with --scene, or use --path orbit.")
    tour = Tour.of_capture(trained, source.up)
    return tour.cameras(framing, frames or max(2, round(tour.seconds * fps))), fps


def _chosen_frames(args: argparse.Namespace, fps: float) -> int | None:
    frames = args.frames or (args.seconds and max(1, round(args.seconds * fps)))
    if frames and frames > MOST_FRAMES:
        raise InputError(
            f"--seconds {args.seconds:g} makes {frames:,} frames, and the limit is {MOST_FRAMES:,}."
        )
    return frames


def _cameras_from_file(source: Source, args: argparse.Namespace) -> tuple[list[Camera], float]:
    path, input_from_path = user_path(args.path), np.eye(4)
    if not path.exists():
        raise InputError(f"--path {path} does not exist. Give orbit, cameras or a camera-path file.")
    if args.dataparser_transforms:
        input_from_path = input_from_nerfstudio(
            args.dataparser_transforms, transforms_json(source.scene_settings)
        )
    cameras, fps = read_camera_path(path, input_from_path, args.size)
    cameras, fps = list(map(source.transform.to_normalised, cameras)), args.fps or fps or FPS
    return retimed(cameras, source.up, _chosen_frames(args, fps) or len(cameras)), fps


def _frames(source: Source, cameras: list[Camera], channels: list[str]) -> Iterator[Frame]:
    field = AllAround(source.field) if isinstance(cameras[0], Panorama) else source.field
    depths = []  # one scale for the whole path, or its colours would flicker
    for camera in cameras[:: -(-len(cameras) // 12)] if "depth" in channels else []:
        probe = field.render_surface(fitted(camera, 128))
        depths.append(probe.depth[probe.depth > 0])
    scale = ColorScale.spanning(torch.cat(depths) if depths else torch.empty(0)).reversed()
    for camera in tqdm(cameras, "Rendering", unit="frame", leave=False, disable=None):
        pictures: dict[str, np.ndarray] = {}
        surface = None
        if {"color", "alpha"} & {*channels}:
            rendering = field.render(camera, source.background)
            pictures |= {"color": to_bytes(rendering.color), "alpha": to_bytes(rendering.alpha)}
        if {"depth", "normals"} & {*channels}:  # the mean depth would lie behind a translucent surface
            surface = field.render_surface(camera)
            pictures["depth"] = scale.paint(surface.depth, (surface.depth > 0).float(), source.background)
            pictures["normals"] = paint_normals(surface, camera, source.background)
        yield surface, {channel: pictures[channel] for channel in channels}


def _side_by_side(pictures: Iterable[np.ndarray]) -> np.ndarray:
    return np.hstack([picture if picture.ndim == 3 else np.dstack([picture] * 3) for picture in pictures])


def _earlier_frames(folder: Path, channels: list[str]) -> Iterator[Path]:
    """Only a render's own: a capture may have numbered files in folders of the same names."""
    for channel in channels:
        for path in (folder / channel).glob("[0-9]" * 5 + ".png"):
            if begins_with(path, FRAME_SIGNATURE):
                yield from [path, path.with_suffix(".npy")] if channel == "depth" else [path]


def _write_images(frames: Iterable[Frame], channels: list[str], scale: float, folder: Path) -> None:
    (mark := PngInfo()).add_text("Software", "recon render")
    with staging(folder, earlier=_earlier_frames(folder, channels)) as partial:
        for index, (surface, pictures) in enumerate(frames):
            for channel, picture in pictures.items():
                (partial / channel).mkdir(exist_ok=True)
                Image.fromarray(picture).save(
                    partial / channel / f"{index:05}.png", compress_level=3, pnginfo=mark
                )
            if surface is not None and "depth" in pictures:
                # Given a file, numpy loses the error of its last write.
                np.save(encoded := io.BytesIO(), (surface.depth / scale).cpu().numpy())
                (partial / "depth" / f"{index:05}.npy").write_bytes(encoded.getvalue())
