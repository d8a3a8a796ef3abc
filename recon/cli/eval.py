"""Score runs or splat files against photos: PSNR and SSIM for each view.

One source gives a row a view; several give a row each. Scores and side-by-side
images (photo, render, error) go into eval/<split>/ in each run folder.

examples:
  recon eval runs/demo-points
  recon eval runs/demo-points runs/demo-voxel --json scores.json
  recon eval splats.ply --scene scenes/demo
"""

import argparse
import json
import logging
from pathlib import Path
from typing import Any

from tqdm import tqdm

from recon.cli.source import HELP, Source, add_source_options, open_source, user_path, within
from recon.data import View
from recon.errors import InputError
from recon.export.files import replacing
from recon.training import pictures
from recon.training.metrics import ViewResult, evaluate, summarize
from recon.training.results import render_path

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", type=user_path, metavar="source", help=HELP)
    parser.add_argument("--split", choices=["test", "train"], default="test", help="default: %(default)s")
    parser.add_argument(
        "--downscale", type=within(float, 1, 1000), help="of the photos (default: as each run was trained)"
    )
    parser.add_argument(
        "--dataparser-transforms",
        type=user_path,
        metavar="FILE",
        help="of the nerfstudio run that a splat file was exported from",
    )
    parser.add_argument(
        "--json", type=user_path, metavar="FILE", help="also write all scores there, as a list"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=user_path,
        metavar="FOLDER",
        help="for scores and images, instead of the run folder",
    )
    add_source_options(parser, up=False)


def run(args: argparse.Namespace) -> None:
    for path in args.sources:
        if not path.exists():  # before the others are scored
            raise InputError(f"{path} does not exist. Give {HELP}.")
    reports, folders = [], []
    for number, path in enumerate(args.sources, 1):
        source = open_source(path, args, args.dataparser_transforms)
        folder = args.output or source.default_output("eval") / args.split
        if args.output and len(args.sources) > 1:
            folder /= f"{number}-{path.resolve().stem}"
        elif folder in folders:
            folder = folder.with_name(f"{folder.name}-{number}")
        reports.append(_report(source, _views(source, args), args.split, folder))
        folders.append(folder)
    if args.json:
        _write_json(reports, args.json)
    print(_view_table(reports[0]) if len(reports) == 1 else _comparison_table(reports))
    if len({(tuple(view["name"] for view in r["views"]), r["width"], r["height"]) for r in reports}) > 1:
        log.warning("These were scored on different views or sizes. --scene and --downscale make them alike.")
    log.info("Scores and images are in %s", ", ".join(map(str, folders)))


def _views(source: Source, args: argparse.Namespace) -> list[View]:
    """The photos, with their cameras in the source's own normalised frame."""
    settings = source.scene_settings
    if settings is None:
        raise InputError(f"{source.path} comes with no photos. Name the capture that it shows with --scene.")
    scene = source.photos(args.downscale)
    if scene is None:
        raise InputError(f"The capture {settings.path} does not exist. Say where it is with --scene.")
    views = scene.test if args.split == "test" else scene.train
    if not views:
        raise InputError(
            f"{settings.path} has no test views here, as all were trained on. Use --split train."
        )
    if (
        source.run
        and args.split == "test"
        and (seen := {view.name for view in views} - source.run.test_cameras.keys())
    ):
        log.warning(
            "%d of these views were not among the test views of %s, which may have trained on them.",
            len(seen),
            source.path,
        )
    return views


def _report(source: Source, views: list[View], split: str, folder: Path) -> dict[str, Any]:
    rows = []
    progress = tqdm(views, "Evaluating", unit="view", leave=False, disable=None)
    for result in evaluate(source.field, progress, source.background):
        rows.append(result.scores())
        _write_comparison(result, render_path(folder, result.name))
    report = {
        "source": str(source.path),
        "model": source.run.settings.model if source.run else "points",
        "primitives": source.field.primitives,
        "steps": source.run.step if source.run else None,
        "split": split,
        "width": views[0].camera.width,
        "height": views[0].camera.height,
    } | summarize(rows)
    _write_json(report, folder / "scores.json")
    return report


def _write_comparison(result: ViewResult, path: Path) -> None:
    error = (result.rendering.color - result.target).abs().mean(2) / pictures.FULL_ERROR
    photo = pictures.to_image(result.target)
    panels = {
        "photo": photo,
        f"render: {result.psnr:.2f} dB": pictures.to_image(result.rendering.color),
        f"error (0 to {pictures.FULL_ERROR})": pictures.heat_map(error).resize(photo.size),
    }
    with replacing(path) as partial:
        pictures.captioned_grid(panels, columns=3).save(partial, compress_level=1)


def _write_json(content: object, path: Path) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def _shown(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)


def _scores(row: dict[str, Any]) -> list[str]:
    return [_shown(row["psnr"], ".2f"), _shown(row["ssim"], ".4f")]


def _view_table(report: dict[str, Any]) -> str:
    rows = [[view["name"], *_scores(view)] for view in report["views"]]
    return _table([["view", "PSNR", "SSIM"], *rows, ["mean", *_scores(report)]])


def _comparison_table(reports: list[dict[str, Any]]) -> str:
    rows = [["source", "model", "primitives", "steps", "views", "size", "PSNR", "SSIM"]]
    for report in reports:
        counts = [
            _shown(count, ",") for count in (report["primitives"], report["steps"], len(report["views"]))
        ]
        size = f"{report['width']} × {report['height']}"
        rows.append([report["source"], report["model"], *counts, size, *_scores(report)])
    return _table(rows)


def _table(rows: list[list[str]]) -> str:
    """Names on the left and numbers on the right. A name cannot steer the terminal."""
    rows = [[cell if cell.isprintable() else ascii(cell) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows)
