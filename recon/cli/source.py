"""What `eval`, `render`, `export` and `view` work on: a run, or a splat PLY from any tool."""

import argparse
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from recon.data import Camera, SceneSettings, Similarity, load_scene
from recon.data.ply import is_antialiased, read_points
from recon.errors import InputError
from recon.field.protocol import Color, Field
from recon.points import Gaussians, PointField
from recon.training.devices import pick_device
from recon.training.run import Run, load_run

AXES = {
    sign + name: float(f"{sign}1") * axis
    for sign in ("", "-")
    for name, axis in zip("xyz", np.eye(3), strict=True)
}
BACKGROUNDS: dict[str, Color] = {"white": (1.0, 1.0, 1.0), "black": (0.0, 0.0, 0.0)}
HELP = "a run folder, one of its checkpoints, or a splat PLY"


@dataclass(frozen=True)
class Source:
    """All in the normalised frame."""

    path: Path
    field: Field
    transform: Similarity
    up: np.ndarray
    background: Color
    cameras: dict[str, Camera]  # those of training; a splat file without a scene has none
    scene_settings: SceneSettings | None
    run: Run | None

    def default_output(self, name: str) -> Path:
        """In the run folder, or for a splat file in the working directory."""
        return self.run.folder / name if self.run else Path(f"{self.path.stem}-{Path(name).name}")


def within(kind: type, low: float, high: float) -> Callable[[str], float]:
    """An argparse type for a bounded number."""

    def number(text: str) -> float:
        if not low <= kind(text) <= high:
            raise argparse.ArgumentTypeError(f"{text} is not between {low:g} and {high:g}")
        return kind(text)

    return number


def user_path(text: str) -> Path:
    return Path(text).expanduser()


def add_source_options(parser: argparse.ArgumentParser, *, up: bool = True, background: bool = True) -> None:
    parser.add_argument(
        "--scene", type=user_path, help="the capture: for a splat PLY, or where a run's photos have moved to"
    )
    parser.add_argument("--device", default="auto", help="auto (the default), cpu, cuda, cuda:N or mps")
    parser.set_defaults(up=None, background=None)
    if up:
        parser.add_argument(
            "--up", choices=AXES, help="write it as --up=-z (default: from the cameras, or else -y)"
        )
    if background:
        parser.add_argument("--background", choices=BACKGROUNDS, help="default: the run's, or else white")


def open_source(path: Path, args: argparse.Namespace) -> Source:
    cameras: dict[str, Camera] = {}
    if path.suffix.lower() in (".splat", ".spz"):
        raise InputError(f"{path} cannot be read: of the splat formats, recon reads PLY. Convert it first.")
    if path.suffix.lower() == ".ply" and not path.is_dir():
        run, points = None, read_points(path)
        if points.splat is None or len(points) == 0:
            raise InputError(
                f"{path} holds no Gaussians. Give a splat PLY, which has f_dc_0, opacity and rot_0."
            )
        settings = args.scene and SceneSettings.model_validate({"path": args.scene})
        if settings:
            scene = load_scene(settings)
            transform, up, cameras = (
                scene.transform,
                scene.up,
                {view.name: view.camera for view in scene.train},
            )
        else:
            transform, up = _framing_transform(points.positions.numpy()), AXES["-y"]
        points, device = transform.to_normalised(points), pick_device(args.device)
        gaussians = Gaussians(means=points.positions, **(points.splat or {}))
        gaussians = gaussians.map(lambda tensor: tensor.to(device).contiguous())
        field: Field = PointField(gaussians, antialiased=is_antialiased(path))
        background = BACKGROUNDS["white"]
    else:
        run = load_run(path, args.device)
        field, transform, up, cameras = run.field, run.transform, run.up, run.train_cameras
        settings = run.settings.scene.model_copy(update={"path": args.scene} if args.scene else {})
        background = run.background
    up, background = AXES.get(args.up, up), BACKGROUNDS.get(args.background, background)
    return Source(path, field, transform, up, background, cameras, settings, run)


def _framing_transform(positions: np.ndarray) -> Similarity:
    """A frame in which a camera at distance 1 sees an object whole, or the dense middle of a larger scene."""
    low, high = np.percentile(positions, [10, 90], axis=0)
    centre = (low + high) / 2
    half, most = np.percentile(np.linalg.norm(positions - centre, axis=1), [50, 98])
    if most > 4 * half:
        centre = np.median(positions, axis=0)
        most = np.median(np.linalg.norm(positions - centre, axis=1))
    return Similarity(centre, math.sin(math.radians(19)) / most if most > 0 else 1.0)
