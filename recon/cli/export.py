"""Export splats, a coloured point cloud or a coloured mesh, in the input's coordinates.

  splats   .ply .splat .spz   from Gaussians
  cloud    .ply .glb          from either field
  mesh     .ply .glb          from either field

examples:
  recon export runs/demo-points --output demo.spz
  recon export runs/demo-points --output demo.glb
  recon export runs/demo-voxel --as cloud --output cloud.ply
"""

import argparse
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from recon.cli.source import HELP, Source, add_source_options, open_source, user_path, within
from recon.data import Similarity
from recon.errors import InputError
from recon.export.extras import import_extra
from recon.export.files import refuse_to_overwrite
from recon.export.fusion import Fusion
from recon.export.paths import surrounding
from recon.export.splats import write_dot_splat, write_splat_ply, write_spz
from recon.export.surfaces import Surface, write_glb, write_ply
from recon.points import PointField
from recon.voxel import VoxelField

SPLAT_WRITERS = {".ply": write_splat_ply, ".splat": write_dot_splat, ".spz": write_spz}
SURFACE_WRITERS = {".ply": write_ply, ".glb": write_glb}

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
    parser.add_argument(
        "--resolution",
        type=within(int, 16, 768),
        default=256,
        help="cloud and mesh: voxels along the longest side (default: %(default)s)",
    )
    parser.add_argument(
        "--bounds",
        type=within(float, -1e15, 1e15),
        nargs=6,
        metavar=("X0", "Y0", "Z0", "X1", "Y1", "Z1"),
        help="cloud and mesh: the box to keep, in the input's coordinates (default: around the subject)",
    )
    parser.add_argument(
        "--normalised", action="store_true", help="centre the scene and put its cameras about 1 away"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the output if it exists")
    add_source_options(parser, up=False, background=False)


def run(args: argparse.Namespace) -> None:
    source = open_source(args.source, args)
    suffix = args.output.suffix.lower() if args.output else ".ply"
    has_splats = isinstance(source.field, PointField)
    kind = args.kind or ("mesh" if suffix == ".glb" or (suffix == ".ply" and not has_splats) else "splats")
    output: Path = args.output or source.default_output(f"exports/{kind}.ply")
    suffixes = SPLAT_WRITERS if kind == "splats" else SURFACE_WRITERS
    if suffix not in suffixes:
        raise InputError(
            f"--output {output} must end in {' or '.join(suffixes)} for {kind}. A mesh can be .glb."
        )
    if not args.overwrite:
        refuse_to_overwrite(output)

    transform = Similarity() if args.normalised else source.transform
    if kind != "splats":
        surface = _surface(source, kind, args)
        SURFACE_WRITERS[suffix](surface, transform, output)
        content = (
            f"{len(surface.points):,} points"
            if surface.faces is None
            else f"{len(surface.faces):,} triangles"
        )
    elif not isinstance(source.field, PointField):
        raise InputError(f"{args.source} is a voxel grid and has no splats. Use --as mesh or --as cloud.")
    elif args.bounds:
        raise InputError(
            "--bounds applies to a cloud or a mesh. Add --as cloud or --as mesh, or leave it out."
        )
    else:
        SPLAT_WRITERS[suffix](source.field, transform, output)
        content = f"{source.field.primitives:,} Gaussians"
    if args.normalised:
        log.info("input = exported / %r + %s", source.transform.scale, source.transform.centre.tolist())
    print(f"Wrote {output}: {content}, {output.stat().st_size / 1e6:.1f} MB")


def _surface(source: Source, kind: str, args: argparse.Namespace) -> Surface:
    bounds = None
    if args.bounds:
        bounds = source.transform.to_normalised(np.reshape(args.bounds, (2, 3)))
        if not (bounds[0] < bounds[1]).all():
            raise InputError("--bounds takes the least x, y and z, and then the greatest.")
    if kind == "mesh":
        import_extra("skimage.measure", "mesh")  # before the work
    cameras = list(source.cameras.values()) or surrounding(source.up)
    field = source.field
    if isinstance(field, VoxelField):  # a surface takes only its own colours
        field = replace(field, fills_gaps=False)
    fusion = Fusion(field, cameras, args.resolution, bounds)
    corners = source.transform.to_input(fusion.bounds).ravel()
    digits = max(0, 3 + round(np.log10(source.transform.scale)))
    log.info("Fused within --bounds %s", " ".join(f"{value:.{digits}f}" for value in corners))
    return fusion.mesh() if kind == "mesh" else fusion.point_cloud()
