"""`recon render --orthophoto`."""

import argparse

from recon.cli.source import Source, within
from recon.errors import InputError
from recon.export.files import refuse_folder, refuse_to_overwrite
from recon.export.orthophoto import Utm, world_file, write_orthophoto
from recon.export.selection import Selection, selected

PATH_FLAGS = ("centre", "radius", "elevation", "seconds", "frames", "fps", "size", "dataparser_transforms")


def add_orthophoto_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--orthophoto", action="store_true", help="a map of a scene with GPS, as a .tif with a world file"
    )
    parser.add_argument(
        "--pixel-size",
        type=within(float, 1e-5, 1e3),
        metavar="METRES",
        help="orthophoto: the width of a pixel (default: as in the photos)",
    )


def wants_orthophoto(args: argparse.Namespace) -> bool:
    if args.pixel_size and not args.orthophoto:
        raise InputError("--pixel-size is for a map. Add --orthophoto, or leave it out.")
    return args.orthophoto


def render_orthophoto(source: Source, args: argparse.Namespace) -> None:
    given = {flag: getattr(args, flag) is not None for flag in PATH_FLAGS}
    given |= {"path": args.path is not None, "channels": args.channels != ["color"]}
    if flag := next((flag for flag, is_given in given.items() if is_given), None):
        raise InputError(f"--{flag.replace('_', '-')} is for a camera path. Leave it or --orthophoto out.")
    output = args.output or source.default_output("renders/orthophoto.tif")
    if output.suffix.lower() not in (".tif", ".tiff"):
        raise InputError(f"--output {output}: an orthophoto is a GeoTIFF. Give a name that ends in .tif.")
    for file in (output, world_file(output)):
        refuse_folder(file)
        if not args.overwrite:
            refuse_to_overwrite(file)
    Utm(source)  # before the work, so that a scene with no place is refused at once
    kept = selected(source, Selection.of(source, args.subject, args.clean, args.bounds))
    sheet = write_orthophoto(kept, output, args.pixel_size)
    print(f"Wrote {output}, {world_file(output)}: {sheet}")
