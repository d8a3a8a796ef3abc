"""Whether a correction is borne out by evidence that it was not fitted to. The log gets each answer."""

import logging
import math
from collections.abc import Callable, Sequence
from statistics import fmean

import numpy as np
import torch

from recon.calibration.bundle import Bundle
from recon.calibration.optics import COLUMNS, RESPONSE
from recon.calibration.recipe import RECIPE
from recon.calibration.tones import Tones
from recon.calibration.tracks import Tracks
from recon.calibration.witnesses import Witnesses
from recon.console import percent
from recon.data.camera import Camera

log = logging.getLogger(__name__)


def cameras_are_loose(tracks: Tracks, cameras: Sequence[Camera], poses: bool, lens: bool) -> bool:
    """Other cameras, fitted to half of the tracks, must explain the other half far better."""
    fitted, held_out = tracks.halves()
    trial = Bundle(fitted, cameras)
    trial.adjust(RECIPE.trial_steps, poses, lens)
    before, after = (Bundle(held_out, cameras, rows).reprojection_errors for rows in (None, trial.rows))
    gain = _gain(before, after, RECIPE.least_reprojection_error)
    are_loose = gain > RECIPE.camera_gain
    log.info("%s (refine.poses, refine.lens)", _verdict("the cameras", are_loose, gain))
    return are_loose


def sound_tones(
    tracks: Tracks, cameras: Sequence[Camera], witnesses: Callable[[np.ndarray], Witnesses]
) -> np.ndarray:
    """Rows with exposures and vignettes, with vignettes alone, or with nothing: the best that is borne out.

    A fit to half of the tracks must explain the colours of the other half better, and whole photos must
    agree better too. On a turntable only the subject's light changes, and the backdrop, which has no tracks,
    would be spoilt.
    """
    fitted, held_out = (Tones(half, cameras) for half in tracks.halves())
    trial, none = fitted.fitted(), np.zeros((len(cameras), COLUMNS))
    errors, candidates = held_out.errors(none), []
    for name, columns, least_gain in (
        ("exposure and vignette", slice(None), RECIPE.tone_gain),
        ("the vignette", RESPONSE, RECIPE.vignette_gain),
    ):
        kept = np.zeros(COLUMNS)
        kept[columns] = 1
        gain = _gain(errors, held_out.errors(kept * trial), RECIPE.least_color_noise)
        candidates.append((gain, name, kept, least_gain))
    refusal = _verdict("exposure", False, max(gain for gain, *_ in candidates))
    for gain, name, kept, least_gain in sorted(candidates, reverse=True):
        if gain > least_gain:
            if _photo_gain(witnesses(none), witnesses(kept * trial), len(cameras)) > 1:
                log.info("%s (refine.exposure)", _verdict(name, True, gain))
                return kept * Tones(tracks, cameras).fitted()
            refusal = "Not correcting exposure, since whole photos would agree no better"
    log.info("%s (refine.exposure)", refusal)
    return none


def _verdict(what: str, is_corrected: bool, gain: float) -> str:
    saved = 1 - 1 / gain
    if is_corrected:
        return f"Correcting {what}, which lowers the error of held-out matches by {percent(saved)}"
    effect = f"lower the error of held-out matches by only {saved:.0%}" if saved >= 0.01 else "not help"
    return f"Not correcting {what}, since that would {effect}"


def _photo_gain(given: Witnesses, corrected: Witnesses, views: int) -> float:
    before, after = (
        torch.cat([photos.differences(number).flatten() for number in _sample(views)]).numpy()
        for photos in (given, corrected)
    )
    return _gain(before[~np.isnan(before)], after[~np.isnan(before)], RECIPE.least_color_noise)


def has_passers(witnesses: Witnesses, views: int) -> bool:
    share = fmean(float(witnesses.unexplained(number).float().mean()) for number in _sample(views))
    has_some = share > RECIPE.least_outliers
    finding = f"Looking for passers-by, since {share:.1%} of the pixels match no neighbouring photo"
    log.info("%s (refine.outliers)", finding if has_some else "Found no passers-by")
    return has_some


def _sample(views: int) -> range:
    """Enough for a typical value."""
    return range(0, views, math.ceil(views / RECIPE.sampled_views))


def _gain(before: np.ndarray, after: np.ndarray, floor: float) -> float:
    """The geometric mean of the errors' ratios. False matches stay large, so they count for little."""
    return math.exp(np.log(np.hypot(before, floor) / np.hypot(after, floor)).sum() / max(len(before), 1))
