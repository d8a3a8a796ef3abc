"""Tells the user what the survey corrected, and which views came out worst."""

import logging
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch.nn.functional import interpolate

from recon.calibration.corrections import Corrections
from recon.calibration.optics import FOCAL, LOG_GAIN, SHIFT, TURN, VIGNETTE
from recon.console import percent
from recon.data.scene import Scene, View
from recon.training import pictures
from recon.training.events import EventFile

GAMMA = 2.2  # of stored colours, to state gains in stops
SHOWN = 6  # photos with outliers
NAMED = 3  # of the worst views

log = logging.getLogger(__name__)


def amounts(corrections: Corrections, scene: Scene) -> dict[str, np.ndarray]:
    """Of each kind of correction that was made, for each training view. Lengths are in the input's unit."""
    rows = np.stack([corrections.row(view.name) for view in scene.train])
    masks = (corrections.outliers.get(view.name, torch.zeros(1)) for view in scene.train)
    stops = GAMMA / math.log(2)
    found = {
        "turn_degrees": np.degrees(np.linalg.norm(rows[:, TURN], axis=1)),
        "shift": np.linalg.norm(rows[:, SHIFT], axis=1) / scene.transform.scale,
        "focal_percent": 100 * np.expm1(rows[:, FOCAL]),
        "exposure_stops": stops * rows[:, LOG_GAIN].mean(1),
        "vignette_stops": stops * rows[:, VIGNETTE],
        "outlier_percent": np.array([100 * float(mask.float().mean()) for mask in masks]),
    }
    return {name: values for name, values in found.items() if values.any()}


def describe(corrections: Corrections, scene: Scene) -> list[str]:
    """A correction that is too small to show in its figure gets no line."""

    def most(values: np.ndarray) -> str:
        return scene.train[np.abs(values).argmax()].name

    found, lines = amounts(corrections, scene), []
    if (turns := found.get("turn_degrees")) is not None and round(turns.mean(), 2):
        shift = found["shift"].mean()
        lines.append(
            f"Cameras were turned by {turns.mean():.2f}° and moved by {shift:.3g} on average; "
            f"{most(turns)} was turned by {turns.max():.2f}°"
        )
    if (focal := found.get("focal_percent")) is not None and round(focal.mean(), 1):
        lines.append(f"Focal lengths were changed by {focal.mean():+.1f}% on average")
    if (stops := found.get("exposure_stops")) is not None and round(np.ptp(stops), 2):
        lines.append(f"Exposures differed by up to {np.ptp(stops):.2f} stops; {most(stops)} was furthest off")
    if (shares := found.get("outlier_percent")) is not None:
        lines.append(
            f"Passers-by were left out of {np.count_nonzero(shares)} of {len(shares)} photos; "
            f"{most(shares)} lost the most, {percent(shares.max() / 100)} of its pixels"
        )
    return lines


def show_corrections(events: EventFile, corrections: Corrections, scene: Scene, step: int) -> None:
    for name, values in amounts(corrections, scene).items():
        events.histogram(step, f"refine/{name}", values)
    if lines := describe(corrections, scene):
        events.text(step, "refine/summary", "\n".join(lines))
    masked = [view for view in scene.train if view.name in corrections.outliers]
    masked.sort(key=lambda view: -float(corrections.outliers[view.name].float().mean()))
    if masked:
        panels = {view.name: _tinted(view, corrections) for view in masked[:SHOWN]}
        events.image(step, "refine/outliers", pictures.captioned_grid(panels, columns=min(len(panels), 3)))


def _tinted(view: View, corrections: Corrections) -> Image.Image:
    color, size = view.photo().composite((1, 1, 1)), (pictures.PANEL_SIDE, pictures.PANEL_SIDE)
    mask = interpolate(corrections.outliers[view.name][None, None].float(), color.shape[:2])[0, 0]
    image = pictures.to_image(torch.lerp(color, torch.tensor([1.0, 0, 1]), 0.5 * mask[..., None]))
    return ImageOps.pad(image, size, color=pictures.PAPER)


def log_summary(corrections: Corrections, scene: Scene, metrics: Mapping[str, Any]) -> None:
    for line in describe(corrections, scene):
        log.info("%s", line)
    scored = sorted((row["psnr"], row["name"]) for row in metrics["views"] if row["psnr"] is not None)
    if len(scored) > NAMED:
        log.info("The worst test views: %s", ", ".join(f"{name} ({x:.2f} dB)" for x, name in scored[:NAMED]))
