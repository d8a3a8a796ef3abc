"""Export splats, a coloured point cloud or a textured mesh, in the input's coordinates.

  splats   .ply .spz .sog .splat, or .html, a page that opens in any browser
  cloud    .ply .glb
  mesh     .glb .obj with a texture, .ply with coloured points, or .stl, closed for printing

examples:
  recon export runs/demo-points --upright --subject --clean --max-mb 5 --output demo.html
  recon export runs/demo-points --output demo.sog
  recon export runs/demo-points --upright --faces 50000 --output demo.glb
  recon export runs/demo-voxel --as cloud --output cloud.ply
"""

import argparse
import logging
from pathlib import Path
from statistics import fmean

from recon.cli.source import (
    HELP,
    TOO_LARGE,
    Source,
    add_resolution_option,
    add_selection_options,
    add_source_options,
    open_source,
    photos_if_sound,
    selection_of,
    user_path,
    within,
)
from recon.data.sampling import spread_views
from recon.errors import InputError
from recon.export.baking import Photos
from recon.export.distilling import STEPS
from recon.export.files import refuse_folder, refuse_to_overwrite
from recon.export.pipeline import (
    FEWEST_FACES,
    SMALLEST_TEXTURE,
    SUFFIXES,
    TEXTURE_SIDE,
    TEXTURED_FACES,
    Exported,
    Request,
    write_export,
)
from recon.export.surfaces import obj_companions
from recon.training.metrics import psnr, render_against_photo
from recon.training.out_of_memory import advice_on_memory

SCORED_VIEWS = 24
UNCHANGED = 0.03  # the most that a crop may alter a pixel that still counts towards the cost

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
        choices=["splats", "cloud", "mesh"],
        help="default: splats where the field and the format allow, or else mesh",
    )
    add_resolution_option(parser)
    parser.add_argument(
        "--faces",
        type=within(int, FEWEST_FACES, 1e9),
        metavar="N",
        help=f"mesh: the most triangles (default: {TEXTURED_FACES} with a texture, or else all)",
    )
    parser.add_argument("--closed", action="store_true", help="mesh: close it where no camera looked")
    texture = parser.add_mutually_exclusive_group()
    texture.add_argument(
        "--texture-size",
        type=within(int, SMALLEST_TEXTURE, 8192),
        default=TEXTURE_SIDE,
        metavar="N",
        help="mesh: the most texels a side (default: %(default)s)",
    )
    texture.add_argument("--no-texture", action="store_true", help="mesh: colour its points instead")
    add_selection_options(parser)
    parser.add_argument(
        "--upright", action="store_true", help="level the ground or table, and centre the scene"
    )
    parser.add_argument(
        "--max-mb",
        type=within(float, 0.001, 1e6),
        metavar="MB",
        help="prune and quantise until the file has at most so many million bytes",
    )
    parser.add_argument(
        "--steps",
        type=within(int, 1, 1_000_000),
        default=STEPS,
        help="splats from a voxel run: how long to fit them (default: %(default)s)",
    )
    parser.add_argument(
        "--normalised", action="store_true", help="centre the scene and put its cameras about 1 away"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the output if it exists")
    add_source_options(parser)


@advice_on_memory(TOO_LARGE)
def run(args: argparse.Namespace) -> None:
    source = open_source(args.source, args)
    suffix = args.output.suffix.lower() if args.output else ".ply"
    has_splats = source.splats is not None and not (args.faces or args.closed)
    kind = args.kind or (
        "mesh" if suffix in SUFFIXES["mesh"] and not (suffix == ".ply" and has_splats) else "splats"
    )
    output: Path = args.output or source.default_output(f"exports/{kind}.ply")
    if suffix not in SUFFIXES[kind]:
        raise InputError(
            f"--output {output} must end in {' or '.join(SUFFIXES[kind])} for {kind}. A mesh can be .glb."
        )
    if kind != "mesh" and (args.faces or args.closed):
        raise InputError(
            f"{'--faces' if args.faces else '--closed'} is for a mesh, and {output} would hold {kind}."
        )
    request = Request(
        kind,
        selection_of(source, args),
        args.upright,
        args.normalised,
        args.max_mb and round(args.max_mb * 1e6),
        args.resolution,
        args.steps,
        args.faces,
        args.closed,
        None if args.no_texture else args.texture_size,
    )
    files = [output, *(obj_companions(output) if suffix == ".obj" and request.has_texture(output) else [])]
    for file in files:
        refuse_folder(file)
        if not args.overwrite:
            refuse_to_overwrite(file)
    lower = "--resolution or --texture-size" if request.has_texture(output) else "--resolution"
    cure = "Allow it more" if kind == "splats" else f"Lower {lower}"
    with advice_on_memory(f"The export ran out of memory. {cure}, or keep less with --bounds."):
        exported = write_export(
            source, request, output, _photos(source) if request.has_texture(output) else None
        )
    if args.max_mb and exported.fields:
        _log_cost(source, exported)
    if kind == "mesh" and source.run and not source.run.settings.train.geometry:
        log.info("For a truer surface, at a little PSNR, train with --set train.geometry=true.")
    megabytes = sum(file.stat().st_size for file in files) / 1e6
    print(f"Wrote {', '.join(map(str, files))}: {exported.content}, {megabytes:.2f} MB")


def _photos(source: Source) -> Photos:
    """Those that the source's cameras took."""
    scene = photos_if_sound(source)
    photos = {view.name: view.photo for view in scene.train if view.name in source.cameras} if scene else {}
    if not photos:
        log.info("The texture is made from renders, which are less sharp than photos. --scene names those.")
    return photos


def _log_cost(source: Source, exported: Exported) -> None:
    """Against the photos, on the pixels that cropping and cleaning left as they were."""
    assert exported.fields is not None
    scene, rows = photos_if_sound(source), []
    if scene is None:
        return
    try:
        for view in spread_views(scene.test or scene.train, SCORED_VIEWS):
            whole, photo, ignore = render_against_photo(source.field, view, source.background)
            kept, before, after = (
                field.render(view.camera, source.background).color for field in exported.fields
            )
            changed = (kept - whole.color).abs().amax(2) > UNCHANGED
            changed = changed if ignore is None else changed | ignore
            if changed.float().mean() < 0.99:
                rows.append((psnr(before, photo, changed), psnr(after, photo, changed)))
    except InputError as error:
        log.warning("The cost cannot be measured. %s", error)
        return
    if rows:
        first, last = map(fmean, zip(*rows, strict=True))
        photos = f"{len(rows)} {'test' if scene.test else 'training'} photos"
        log.info("That cost %.2f dB: PSNR on %s went from %.2f to %.2f.", first - last, photos, first, last)
