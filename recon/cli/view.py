"""Look around a run or a splat PLY in a browser.

The page is served on 127.0.0.1 only. From another machine, forward the port:
  ssh -L 8080:127.0.0.1:8080 user@host

examples:
  recon view runs/demo-points
  recon view splats.ply --up z
"""

import argparse
import time
from contextlib import closing, suppress

from recon.cli.source import HELP, add_source_options, open_source, user_path
from recon.viewer.page import Viewer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=user_path, help=HELP)
    parser.add_argument(
        "--port", type=int, default=8080, help="or the next free one above it (default: %(default)s)"
    )
    add_source_options(parser)


def run(args: argparse.Namespace) -> None:
    source = open_source(args.source, args)
    with closing(Viewer(args.port)) as viewer, suppress(KeyboardInterrupt):
        viewer.stage(
            source.cameras, source.up, source.transform.scale, source.background, rates=bool(source.run)
        )
        viewer.show_status(source.path.resolve().name, f"{source.field.primitives:,} primitives")
        print(f"Open {viewer.url} in a browser. Ctrl-C stops the viewer.", flush=True)
        while True:
            if not viewer.draw(source.field):
                time.sleep(0.01)
