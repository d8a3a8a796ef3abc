"""Whether a correction is borne out by evidence that it was not fitted to. The log gets each answer."""

import logging
import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np
import torch

from recon.calibration.bundle import Bundle
from recon.calibration.optics import COLUMNS
from recon.calibration.recipe import RECIPE
from recon.calibration.tones import Tones
from recon.calibration.tracks import Tracks
from recon.calibration.witnesses import Witnesses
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
    log.info(
        "Cameras are %s: a refit explains held-out matches %.2f times as well (refine.poses, refine.lens)",
        "loose" if are_loose else "sound",
        gain,
    )
    return are_loose


def exposure_is_uneven(
    tracks: Tracks, cameras: Sequence[Camera], given: Witnesses, corrected: Witnesses
) -> bool:
    """Exposures fitted to half of the tracks must explain the colours of the other half better.

    Whole photos must also agree better. On a turntable only the subject's light changes, and the backdrop,
    which has no tracks, would be spoilt.
    """
    fitted, held_out = (Tones(half, cameras) for half in tracks.halves())
    errors = (held_out.errors(rows) for rows in (np.zeros((len(cameras), COLUMNS)), fitted.fitted()))
    track_gain = _gain(next(errors), next(errors), RECIPE.least_color_noise)
    before, after = (
        torch.cat([photos.differences(number).flatten() for number in _sample(len(cameras))]).numpy()
        for photos in (given, corrected)
    )
    pixel_gain = _gain(before[~np.isnan(before)], after[~np.isnan(before)], RECIPE.least_color_noise)
    is_uneven = track_gain > RECIPE.tone_gain and pixel_gain > 1
    log.info(
        "Exposure is %s: a fit explains held-out matches %.2f times as well, and whole photos %.2f times "
        "(refine.exposure)",
        "uneven" if is_uneven else "left as it is",
        track_gain,
        pixel_gain,
    )
    return is_uneven


def has_passers(witnesses: Witnesses, views: int) -> bool:
    share = fmean(float(witnesses.unexplained(number).float().mean()) for number in _sample(views))
    has_some = share > RECIPE.least_outliers
    log.info(
        "%s: %.1f%% of the pixels match no neighbouring photo (refine.outliers)",
        "There are passers-by" if has_some else "No passers-by",
        100 * share,
    )
    return has_some


def _sample(views: int) -> range:
    """Enough for a typical value."""
    return range(0, views, math.ceil(views / RECIPE.sampled_views))


def _gain(before: np.ndarray, after: np.ndarray, floor: float) -> float:
    """The geometric mean of the errors' ratios. False matches stay large, so they count for little."""
    return math.exp(np.log(np.hypot(before, floor) / np.hypot(after, floor)).sum() / max(len(before), 1))
