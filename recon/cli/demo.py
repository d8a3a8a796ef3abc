"""Ray-trace a small scene and train on it. It needs no download.

The photos go into scenes/demo and are used again next time. Each run gets a new folder under runs/.

examples:
  recon demo
  recon demo --model voxel --minutes 2 --view
"""

import argparse
import logging
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from shutil import which

from recon.cli.source import user_path, within
from recon.console import command_line
from recon.demo.scene import DEFAULT_SIZE, REFERENCE, write_demo_scene
from recon.errors import InputError
from recon.export.files import PARTIAL, replacing
from recon.training import pictures
from recon.training.devices import pick_device
from recon.training.loop import Callback, train
from recon.training.run import Run
from recon.training.settings import load_settings

MARKER = "made-by-recon-demo.txt"
TRUTHS = {"test": ["test"], "all": ["train", "test"]}  # the splits that get depth maps

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        choices=["points", "voxel"],
        default="points",
        help="3D Gaussians or a voxel grid (default: %(default)s)",
    )
    parser.add_argument(
        "--minutes",
        type=within(float, 0.01, 1000),
        default=1.0,
        help="how long to train (default: %(default)g)",
    )
    parser.add_argument(
        "--size",
        type=within(int, 16, 1600),
        default=DEFAULT_SIZE,
        help="the photos' side in pixels (default: %(default)s)",
    )
    parser.add_argument(
        "-o", "--output", type=user_path, metavar="FOLDER", help="the run folder (default: runs/demo-<model>)"
    )
    parser.add_argument(
        "--truth",
        choices=TRUTHS,
        help="also write the true surface, and depth maps for the test views or for all views",
    )
    parser.add_argument("--device", default="auto", help="auto (the default), cpu, cuda, cuda:N or mps")
    parser.add_argument("--view", action="store_true", help="watch the training in a browser")
    parser.add_argument("--port", type=int, default=8080, help="the viewer's port (default: %(default)s)")


def run(args: argparse.Namespace) -> None:
    pick_device(args.device)
    if args.output and args.output.exists() and (args.output.is_file() or any(args.output.iterdir())):
        raise InputError(f"{args.output} is not empty. Choose another --output, or leave it out.")
    if not args.view:
        _train(args, None)
        return
    from recon.viewer.live import watching

    with watching(args.port, "demo") as view:
        view.linger(_train(args, view))


def _train(args: argparse.Namespace, callback: Callback | None) -> Run:
    scene = _scene_folder(args.size, args.truth)
    output = args.output or next(
        path for path in _numbered(Path(f"runs/demo-{args.model}")) if not path.exists()
    )
    choices = {"model": args.model, "scene.path": scene, "output": output}
    settings = load_settings(None, choices | {"train.max_minutes": args.minutes, "train.device": args.device})
    trained = train(settings, callback=callback)
    _write_preview(trained, output / "preview.png")
    print(_what_to_open(output, scene))
    return trained


def _numbered(path: Path) -> Iterator[Path]:
    yield path
    yield from (path.with_name(f"{path.name}-{number}") for number in count(2))


def _scene_folder(size: int, truth: str | None) -> Path:
    """It appears whole or not at all, and never in place of a folder that the demo did not make."""
    name = "demo" if size == DEFAULT_SIZE else f"demo-{size}px"
    name += f"-{truth}-truth" if truth else ""
    folder = next(
        path for path in _numbered(Path("scenes", name)) if not path.exists() or (path / MARKER).exists()
    )
    if not folder.exists():
        log.info("Ray-tracing the photos into %s", folder)
        folder.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=folder.parent) as scratch:
            write_demo_scene(
                made := Path(scratch, name),
                size=size,
                depth=TRUTHS[truth] if truth else (),
                reference=bool(truth),
            )
            (made / MARKER).write_text(
                "Delete this folder and `recon demo` makes it again.\n", encoding="utf-8"
            )
            if not folder.exists():  # another demo may have been quicker
                made.rename(folder)
    return folder


def _write_preview(run: Run, path: Path) -> None:
    """Three test photos over their renders."""
    views = run.scene().test[::2]
    panels = {f"photo {view.name}, not trained on": view.photo().composite(run.background) for view in views}
    panels |= {f"render {view.name}": run.field.render(view.camera, run.background).color for view in views}
    images = {caption: pictures.to_image(panel) for caption, panel in panels.items()}
    with replacing(path) as partial:
        pictures.captioned_grid(images, columns=len(views)).save(partial)


def _command(name: str) -> str:
    """As the user must type it: under `make demo` the virtual environment is not active."""
    program = Path(sys.executable).with_name(name + sysconfig.get_config_var("EXE"))
    if not program.exists() or which(name) == str(program):
        return name
    return command_line(program.relative_to(Path.cwd()) if program.is_relative_to(Path.cwd()) else program)


def _what_to_open(output: Path, scene: Path) -> str:
    recon, folder = _command("recon"), command_line(output)
    rows = [
        ("Photos beside renders", str(output / "preview.png")),
        ("Look around", f"{recon} view {folder}"),
        ("Make a video", f"{recon} render {folder}"),
        ("Make a page to send", f"{recon} export {folder} --upright --subject --clean -o demo.html"),
        ("Export a mesh", f"{recon} export {folder} -o demo.glb"),
        ("Training curves", f"{_command('tensorboard')} --logdir {folder}"),
    ]
    if (output / "splats.ply").exists():
        rows.append(("For any splat viewer", str(output / "splats.ply")))
    if (scene / REFERENCE).exists():
        rows.append(
            ("Measure its shape", f"{recon} eval {folder} --reference {command_line(scene / REFERENCE)}")
        )
    lines = ["", "What to open:", *(f"  {label:<23}{text}" for label, text in rows)]
    if not all(map(find_spec, ["viser", "imageio_ffmpeg", "skimage", "xatlas"])):
        lines.append("The viewer, videos and meshes need extras: pip install '.[viewer,video,mesh]'")
    return "\n".join(lines)
