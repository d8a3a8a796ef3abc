"""What `eval`, `render`, `export` and `view` work on: a run, or a splat file from any tool."""

import argparse
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from recon.data import Camera, Points, Scene, SceneSettings, Similarity, load_scene
from recon.data.limits import FEWER_SPLATS
from recon.data.place import placed
from recon.data.splats import is_splat_file
from recon.data.splats.sog import META
from recon.data.splats.streamed_sog import INDEX
from recon.errors import InputError
from recon.export.asset import AXES, BACKGROUNDS, Asset
from recon.export.fusion import COARSEST, FINEST, RESOLUTION
from recon.export.nerfstudio import input_from_nerfstudio, transforms_json
from recon.export.selection import FARTHEST
from recon.export.splat_files import framing_transform, read_gaussian_file
from recon.points import Gaussians, PointField
from recon.training.devices import pick_device
from recon.training.exporting import find_photos
from recon.training.out_of_memory import advice_on_memory
from recon.training.run import Run, load_run

HELP = "a run folder, one of its checkpoints, or a splat file (.ply, .spz, .sog or its folder, .splat, .glb)"
TOO_LARGE = f"recon ran out of memory with this model. {FEWER_SPLATS}"  # where no option can help
SMALL_MODEL = 100_000  # primitives, which take less than Python and torch do
LONGEST_UNIT = 3000  # in sizes of the typical Gaussian
MOST_UNITS = 100  # as far as the exported page zooms out

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Source(Asset):
    path: Path
    scene_settings: SceneSettings | None
    run: Run | None

    def default_output(self, name: str) -> Path:
        """In the run folder, or for a splat file in the working directory."""
        return self.run.folder / name if self.run else Path(f"{self.title}-{Path(name).name}")

    def memory_advice(self, camera: Camera, advice: str) -> str:
        """`advice` is to draw fewer pixels, which cannot help where the model outweighs them."""
        return TOO_LARGE if self.field.primitives > max(camera.width * camera.height, SMALL_MODEL) else advice

    def photos(self, downscale: float | None = None) -> Scene | None:
        """The capture with its cameras in this frame, or None if it is not to be found."""
        trained = self.run.given_cameras if self.run else None
        scene = (
            find_photos(self.scene_settings, self.transform, downscale, trained)
            if self.scene_settings
            else None
        )
        return self.run.corrected(scene) if self.run and scene else scene


def within(kind: type, low: float, high: float) -> Callable[[str], float]:
    """An argparse type for a bounded number."""

    def number(text: str) -> float:
        if not low <= kind(text) <= high:
            raise argparse.ArgumentTypeError(f"{text} is not between {low:g} and {high:g}")
        return kind(text)

    return number


COORDINATE = within(float, -FARTHEST, FARTHEST)


def user_path(text: str) -> Path:
    return Path(text).expanduser()


def add_source_options(parser: argparse.ArgumentParser, *, up: bool = True, background: bool = True) -> None:
    parser.add_argument(
        "--scene", type=user_path, help="the capture: for a splat file, or where a run's photos have moved to"
    )
    parser.add_argument("--device", default="auto", help="auto (the default), cpu, cuda, cuda:N or mps")
    parser.set_defaults(up=None, background=None)
    if up:
        parser.add_argument(
            "--up",
            choices=AXES,
            help="the axis that points up, as in --up=-z (default: from the cameras or the file, or else -y)",
        )
    if background:
        parser.add_argument(
            "--background",
            choices=BACKGROUNDS,
            help="the colour behind the scene (default: the run's, or else white)",
        )


def add_resolution_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--resolution",
        type=within(int, COARSEST, FINEST),
        default=RESOLUTION,
        help="point cloud or mesh: cells along its longest side (default: %(default)s)",
    )


def add_selection_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--subject", action="store_true", help="keep only the object that the cameras point at"
    )
    parser.add_argument(
        "--clean", action="store_true", help="remove floaters, and all else that few photos show"
    )
    parser.add_argument(
        "--bounds",
        type=COORDINATE,
        nargs=6,
        metavar=("X0", "Y0", "Z0", "X1", "Y1", "Z1"),
        help="the box to keep, in the input's coordinates",
    )


@advice_on_memory(TOO_LARGE)
def open_source(path: Path, args: argparse.Namespace, dataparser_transforms: Path | None = None) -> Source:
    """`dataparser_transforms` takes a splat file from nerfstudio's frame to its capture's."""
    if dataparser_transforms and not (is_splat_file(path) and args.scene):
        raise InputError("--dataparser-transforms goes with a splat file from nerfstudio, and with --scene.")
    source = _open_splats(path, args, dataparser_transforms) if is_splat_file(path) else _open_run(path, args)
    return source.shown_with(args.up, args.background)


def _open_run(path: Path, args: argparse.Namespace) -> Source:
    run = load_run(path, args.device)
    return Source(
        **vars(run.asset()),
        path=path,
        scene_settings=run.settings.scene.model_copy(update={"path": args.scene} if args.scene else {}),
        run=run,
    )


def _open_splats(path: Path, args: argparse.Namespace, dataparser_transforms: Path | None) -> Source:
    file = read_gaussian_file(path)
    settings, cameras = args.scene and SceneSettings.model_validate({"path": args.scene}), {}
    distance = 1.0
    if settings:
        scene = load_scene(settings)
        transform, up, cameras = scene.transform, scene.up, {view.name: view.camera for view in scene.train}
    else:
        whole = framing_transform(file.points.positions.numpy())
        distance = _units_across(file.points, whole)
        transform = placed(Similarity(whole.centre, whole.scale * distance), file.place)
        up = AXES["-y"] if file.up is None else file.up
    to_input = np.eye(4)
    if dataparser_transforms:
        to_input = input_from_nerfstudio(dataparser_transforms, transforms_json(settings))
    elif settings and file.by_nerfstudio:
        log.warning(
            f"{path} is from nerfstudio, which turns and scales a capture, so it may not line up with the "
            "photos. `recon eval` takes that run's dataparser_transforms.json as --dataparser-transforms."
        )
    gaussians, device = _normalised(file.points, to_input, transform), pick_device(args.device)
    return Source(
        title=path.resolve().parent.name if path.name in (META, INDEX) else Path(os.path.abspath(path)).stem,
        field=PointField(
            gaussians.map(lambda tensor: tensor.to(device).contiguous()), antialiased=file.antialiased
        ),
        transform=transform,
        up=up,
        background=BACKGROUNDS["white"],
        cameras=cameras,
        distance=distance,
        path=path,
        scene_settings=settings,
        run=None,
    )


def _units_across(points: Points, whole: Similarity) -> float:
    """How many units of length to divide that frame's one into, so that the near plane hides no detail."""
    typical = (points.splat or {})["log_scales"].amax(1).median().double().exp() * whole.scale
    return float((1 / (LONGEST_UNIT * typical)).clamp(1, MOST_UNITS))


def _normalised(points: Points, to_input: np.ndarray, transform: Similarity) -> Gaussians:
    """Shifts and scales in the file's own axes, where positions are still float64, and then turns."""
    scale = np.cbrt(np.linalg.det(to_input[:3, :3]))
    turn = to_input[:3, :3] / scale
    unturned = Similarity((transform.centre - to_input[:3, 3]) @ turn / scale, transform.scale * scale)
    points = unturned.to_normalised(points)
    gaussians = Gaussians.from_tensors(points.splat or {}, means=points.positions)
    return gaussians if (turn == np.eye(3)).all() else gaussians.transformed(turn).to(torch.float32)
