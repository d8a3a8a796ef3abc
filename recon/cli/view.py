"""Look around a run or a splat file in a browser.

The page is served on 127.0.0.1 only. From another machine, forward the port:
  ssh -L 8080:127.0.0.1:8080 user@host

examples:
  recon view runs/demo-points
  recon view scene.sog --up z
"""

import argparse
from contextlib import closing
from functools import partial

from recon.cli.source import HELP, TOO_LARGE, add_source_options, open_source, user_path
from recon.field.protocol import size_text
from recon.training.exporting import if_sound
from recon.training.out_of_memory import advice_on_memory
from recon.viewer.page import Viewer
from recon.viewer.photos import PhotoSet


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=user_path, help=HELP)
    parser.add_argument("--port", type=int, default=8080, help="the first port to try (default: %(default)s)")
    add_source_options(parser)


@advice_on_memory(TOO_LARGE)
def run(args: argparse.Namespace) -> None:
    source = open_source(args.source, args)
    photo_set = PhotoSet(
        source.cameras, source.run.test_cameras if source.run else {}, partial(if_sound, source.photos)
    )
    with closing(Viewer(args.port)) as viewer:
        viewer.stage(source, photo_set, rates=bool(source.run))
        viewer.show_status(source.path.resolve().name, size_text(source.field))
        viewer.serve(source.field, f"Open {viewer.url} in a browser. Ctrl-C stops the viewer.")
