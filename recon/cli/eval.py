"""Score runs or splat files against photos, depth maps and a reference surface.

One source prints a row for each view, and several print a row each. Scores and
images (photo, render, error) go into eval/<split>/ in each run folder.

examples:
  recon eval runs/demo-points
  recon eval runs/demo-points runs/demo-voxel --lpips --json scores.json
  recon eval splats.ply --scene scenes/demo
  recon eval runs/statue --reference scan.ply
"""

import argparse
import json
import logging
import math
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from tqdm import tqdm

from recon.calibration.corrections import scored_photo
from recon.cli.source import (
    HELP,
    Source,
    add_resolution_option,
    add_source_options,
    open_source,
    user_path,
    within,
)
from recon.data import View
from recon.errors import InputError
from recon.export.files import refuse_folder, replacing, staging
from recon.export.fusion import MAX_VIEWS, Fusion, NoSurface, with_margin
from recon.export.ownership import QUICK_PNG, begins_with, refuse_foreign
from recon.training import pictures
from recon.training.geometry_scores import OFF, Geometry, surface_scores, view_depth_scores
from recon.training.lpips import Lpips
from recon.training.metrics import ViewResult, evaluate, summarize
from recon.training.out_of_memory import advice_on_memory
from recon.training.results import render_path

# Each score's key, heading and format. A table has those that were measured.
VIEW_COLUMNS = {
    "psnr": ("PSNR", ".2f"),
    "ssim": ("SSIM", ".4f"),
    "psnr_aligned": ("aligned PSNR", ".2f"),
    "lpips": ("LPIPS", ".4f"),
    "depth_median": ("depth error", ".3g"),
    "depth_off": (f"over {OFF:.1%}", ".2%"),
    "depth_coverage": ("covered", ".1%"),
}
SURFACE_COLUMNS = {"chamfer": ("Chamfer", ".3g"), "f_score": ("F-score", ".3f")}
FEWER_PIXELS = "Scoring ran out of memory. Raise --downscale."
# One report or a list of them, or an empty file, as mktemp makes.
SCORES_SIGNATURE = rb'\Z|\[?\s*\{\s*"source": [^\n]*\s*"model": "\w+",\s*"primitives": '

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", type=user_path, metavar="source", help=HELP)
    parser.add_argument(
        "--split", choices=["test", "train"], default="test", help="the views to score (default: %(default)s)"
    )
    parser.add_argument(
        "--downscale", type=within(float, 1, 1000), help="shrink the photos (default: as in training)"
    )
    parser.add_argument(
        "--dataparser-transforms",
        type=user_path,
        metavar="FILE",
        help="for a splat file from nerfstudio: that run's dataparser_transforms.json",
    )
    parser.add_argument(
        "--json", type=user_path, metavar="FILE", help="also write all scores there, as a list"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=user_path,
        metavar="FOLDER",
        help="where scores and images go (default: the run folder)",
    )
    parser.add_argument("--overwrite", action="store_true", help="also replace files that eval did not write")
    parser.add_argument("--lpips", action="store_true", help="also score LPIPS, with VGG-16")
    parser.add_argument(
        "--reference",
        type=user_path,
        metavar="FILE",
        help="a true mesh or point cloud, in the input's coordinates, for Chamfer distance and F-score",
    )
    parser.add_argument(
        "--threshold",
        type=within(float, 1e-12, 1e15),
        metavar="DISTANCE",
        help="the F-score's tolerance (default: a pixel's width at the cameras' distance)",
    )
    add_resolution_option(parser)
    add_source_options(parser, up=False)


@advice_on_memory(FEWER_PIXELS)
def run(args: argparse.Namespace) -> None:
    for path in args.sources:
        if not path.exists():  # before the others are scored
            raise InputError(f"{path} does not exist. Give {HELP}.")
    if args.json:
        refuse_folder(args.json)
        if not args.overwrite:
            refuse_foreign([args.json], SCORES_SIGNATURE, "Choose another --json, or add --overwrite.")
    reference = Geometry.read(args.reference) if args.reference else None
    lpips = Lpips.pretrained() if args.lpips else None
    reports: list[dict[str, Any]] = []
    folders = []
    for number, path in enumerate(args.sources, 1):
        source = open_source(path, args, args.dataparser_transforms)
        folder = args.output or source.default_output("eval") / args.split
        if args.output and len(args.sources) > 1:
            folder /= f"{number}-{path.resolve().stem}"
        elif folder in folders:
            folder = folder.with_name(f"{folder.name}-{number}")
        views, earlier = _views(source, args), _earlier_pictures(folder)
        if not args.overwrite:
            cure = "Choose another --output, or add --overwrite."
            refuse_foreign([folder / "scores.json"], SCORES_SIGNATURE, cure)
            refuse_foreign(sorted({render_path(folder, view.name) for view in views} - earlier), None, cure)
        shape = _shape_scores(source, reference, views[0], args) if reference else {}
        advice = source.memory_advice(views[0].camera, FEWER_PIXELS)
        with advice_on_memory(advice), staging(folder, earlier=earlier) as partial:
            reports.append({**_report(source, views, args.split, lpips, partial), **shape})
            _write_json(reports[-1], partial / "scores.json")
        folders.append(folder)
    if args.json:
        with replacing(args.json) as partial:
            _write_json(reports, partial)
    print(_view_table(reports[0]) if len(reports) == 1 else _comparison_table(reports))
    if len({(tuple(view["name"] for view in r["views"]), r["width"], r["height"]) for r in reports}) > 1:
        log.warning("These were scored on different views or sizes. --scene and --downscale make them alike.")
    log.info("Scores and images are in %s", ", ".join(map(str, folders)))


def _earlier_pictures(folder: Path) -> set[Path]:
    """Those that the folder's scores.json lists, unless something else has taken their place."""
    if begins_with(scores := folder / "scores.json", SCORES_SIGNATURE):
        with suppress(ValueError, LookupError, TypeError):  # it has been edited
            content = json.loads(scores.read_bytes())
            views = (content[0] if isinstance(content, list) else content)["views"]
            paths = (render_path(folder, view["name"]) for view in views)
            return {path for path in paths if begins_with(path, QUICK_PNG)}
    return set()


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


def _report(
    source: Source, views: list[View], split: str, lpips: Lpips | None, folder: Path
) -> dict[str, Any]:
    rows = []
    progress = tqdm(views, "Evaluating", unit="view", leave=False, disable=None)
    for result, view in zip(
        evaluate(source.field, progress, source.background, aligned=True), views, strict=True
    ):
        rows.append(result.scores() | _further_scores(source, view, result, lpips))
        _write_comparison(result, render_path(folder, result.name))
    columns = {key: [row[key] for row in rows if row.get(key) is not None] for key in VIEW_COLUMNS}
    return {
        "source": str(source.path),
        "model": source.run.settings.model if source.run else "points",
        "primitives": source.field.primitives,
        "steps": source.run.step if source.run else None,
        "split": split,
        "width": views[0].camera.width,
        "height": views[0].camera.height,
        **{key: fmean(values) for key, values in columns.items() if values},
    } | summarize(rows)


def _further_scores(source: Source, view: View, result: ViewResult, lpips: Lpips | None) -> dict[str, float]:
    scores = {}
    if lpips and not math.isnan(result.psnr):
        scores["lpips"] = lpips(result.rendering.color.clamp(0, 1), result.target, scored_photo(view).ignore)
    if depth := view_depth_scores(source.field, view):
        scores |= {f"depth_{name}": value for name, value in asdict(depth).items()}
        scores["depth_median"] /= source.transform.scale
    return {key: value for key, value in scores.items() if not math.isnan(value)}


@advice_on_memory("Scoring the shape ran out of memory. Lower --resolution.")
def _shape_scores(
    source: Source, reference: Geometry, view: View, args: argparse.Namespace
) -> dict[str, float]:
    """Of the mesh that an export would fuse in the box around the reference."""
    box = source.transform.to_normalised(np.stack([reference.points.min(0), reference.points.max(0)]))
    try:
        fusion = Fusion(source.field, source.viewpoints(MAX_VIEWS), args.resolution, with_margin(box))
        shape = fusion.shape()
    except NoSurface:
        raise InputError(
            f"{source.path} has no surface where {args.reference} lies. "
            "A reference must be in the capture's coordinates and units."
        ) from None
    surface = Geometry(source.transform.to_input(shape.points), shape.faces)
    return asdict(
        surface_scores(surface, reference, args.threshold or 1 / (view.camera.fx * source.transform.scale))
    )


def _write_comparison(result: ViewResult, path: Path) -> None:
    error = (result.rendering.color - result.target).abs().mean(2) / pictures.FULL_ERROR
    photo = pictures.to_image(result.target)
    panels = {
        "photo": photo,
        f"render: {result.psnr:.2f} dB": pictures.to_image(result.rendering.color),
        f"error (0 to {pictures.FULL_ERROR})": pictures.heat_map(error).resize(photo.size),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    pictures.captioned_grid(panels, columns=3).save(path, compress_level=1)


def _write_json(content: object, path: Path) -> None:
    path.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def _shown(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)


def _score_rows(rows: list[dict[str, Any]]) -> list[list[str]]:
    """The headings, and then each row's scores."""
    columns = {
        key: how for key, how in (VIEW_COLUMNS | SURFACE_COLUMNS).items() if any(key in row for row in rows)
    }
    cells = ([_shown(row.get(key), style) for key, (_, style) in columns.items()] for row in rows)
    return [[heading for heading, _ in columns.values()], *cells]


def _view_table(report: dict[str, Any]) -> str:
    names = ["view", *(view["name"] for view in report["views"]), "mean"]
    means = {key: value for key, value in report.items() if key in VIEW_COLUMNS}
    table = _table(
        [[name, *row] for name, row in zip(names, _score_rows([*report["views"], means]), strict=True)]
    )
    if "chamfer" not in report:
        return table
    return table + (
        "\n\nChamfer distance {chamfer:.3g}: {accuracy:.3g} to the reference and {completeness:.3g} from it"
        "\nF-score {f_score:.3f} within {threshold:.3g}: precision {precision:.3f} and recall {recall:.3f}"
    ).format(**report)


def _comparison_table(reports: list[dict[str, Any]]) -> str:
    rows = [["source", "model", "Gaussians or voxels", "steps", "views", "size"]]
    for report in reports:
        counts = [
            _shown(count, ",") for count in (report["primitives"], report["steps"], len(report["views"]))
        ]
        rows.append([report["source"], report["model"], *counts, f"{report['width']} × {report['height']}"])
    return _table([row + scores for row, scores in zip(rows, _score_rows(reports), strict=True)])


def _table(rows: list[list[str]]) -> str:
    """Names on the left and numbers on the right. A name cannot steer the terminal."""
    rows = [[cell if cell.isprintable() else ascii(cell) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows)
