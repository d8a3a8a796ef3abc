"""Export a splat file, a page for a browser, a point cloud or a mesh.

  splats   .ply .spz .sog .splat, or .html, a page that opens in any browser
           FOLDER/lod-meta.json, streamed in levels of detail, or .glb with --as splats
  cloud    .ply .glb
  mesh     .glb .obj with a texture, .ply with vertex colours, or .stl, closed for printing

examples:
  recon export runs/demo-points --upright --subject --clean --max-mb 5 --output demo.html
  recon export runs/demo-points --output demo.sog
  recon export runs/demo-points --antialiased --output as-trained.ply
  recon export runs/demo-points --upright --faces 50000 --output demo.glb
  recon export runs/demo-points --height 12cm --output print.stl
  recon export runs/demo-voxel --as cloud --output cloud.ply
"""

import argparse
import logging

from recon.cli.source import (
    COORDINATE,
    HELP,
    TOO_LARGE,
    add_resolution_option,
    add_selection_options,
    add_source_options,
    open_source,
    user_path,
)
from recon.export.converting import TRAINING_STEPS_A_STEP
from recon.export.distilling import STEPS
from recon.export.pipeline import (
    SUFFIXES,
    TEXTURE_SIDE,
    TEXTURED_FACES,
)
from recon.training.exporting import ExportOptions, export
from recon.training.out_of_memory import advice_on_memory

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=user_path, help=HELP)
    parser.add_argument(
        "-o",
        "--output",
        type=user_path,
        help="its suffix sets the format (default: a PLY in the run's exports/)",
    )
    parser.add_argument(
        "--as",
        dest="kind",
        choices=SUFFIXES,
        help="what to write (default: mesh for .glb, .obj, .stl and a voxel run's .ply, or else splats)",
    )
    add_resolution_option(parser)
    parser.add_argument(
        "--faces",
        type=int,
        metavar="N",
        help=f"mesh: the most triangles (default: {TEXTURED_FACES} with a texture, or else all)",
    )
    parser.add_argument("--closed", action="store_true", help="mesh: close it where no camera looked")
    texture = parser.add_mutually_exclusive_group()
    texture.add_argument(
        "--texture-size",
        type=int,
        default=TEXTURE_SIDE,
        metavar="N",
        help="mesh: the most texels a side (default: %(default)s)",
    )
    texture.add_argument(
        "--no-texture", dest="texture", action="store_false", help="mesh: use vertex colours instead"
    )
    add_selection_options(parser)
    parser.add_argument(
        "--upright", action="store_true", help="level the ground or table, and centre the scene"
    )
    parser.add_argument(
        "--crop",
        type=COORDINATE,
        nargs=6,
        metavar=("X0", "Y0", "Z0", "X1", "Y1", "Z1"),
        help="the box to keep, in the coordinates of --upright, which it implies",
    )
    parser.add_argument(
        "--height",
        metavar="LENGTH",
        help="the subject's real height in mm, cm, m or in, such as 22cm. An STL is then in millimetres, and "
        "all else in metres. Implies --upright, and --subject unless a box is given",
    )
    parser.add_argument(
        "--max-mb",
        type=float,
        metavar="MB",
        help="prune and quantise until the file has at most so many million bytes",
    )
    parser.add_argument(
        "--steps",
        type=int,
        help=f"splats: the steps that fit Gaussians to a voxel run (default: {STEPS}), or that convert "
        f"antialiased ones (default: 1/{TRAINING_STEPS_A_STEP} of the run's steps)",
    )
    parser.add_argument(
        "--antialiased",
        action=argparse.BooleanOptionalAction,
        help="splats: keep the Gaussians as trained, or convert them for viewers with no antialiased mode "
        "(default: convert .ply, .splat and .glb)",
    )
    parser.add_argument(
        "--normalised", action="store_true", help="centre the scene, and scale it to a size of about 1"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the output if it exists")
    add_source_options(parser)


@advice_on_memory(TOO_LARGE)
def run(args: argparse.Namespace) -> None:
    options = ExportOptions.of({name: getattr(args, name) for name in ExportOptions.model_fields})
    source = open_source(args.source, args)
    kind = options.kind_for(source, args.output.suffix.lower() if args.output else ".ply")
    output = args.output or source.default_output(f"exports/{kind}.ply")
    files, content = export(source, output, options, source.photos)
    if kind == "mesh" and source.run and not source.run.settings.train.geometry:
        log.info("For a truer surface, train with --set train.geometry=true.")
    megabytes = sum(file.stat().st_size for file in files) / 1e6
    named = [file for file in files if file.parent == output.parent]  # a streamed SOG has hundreds below
    print(f"Wrote {', '.join(map(str, named))}: {content}, {megabytes:.2f} MB")
