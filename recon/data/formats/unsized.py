"""Completes cameras that state neither a size nor a principal point, from their points' colours.

The photos may have been shrunk or turned since, and an exporter may have dropped the principal point. With
the right scale, turn and shift, each point lands on pixels of its own colour. Offsets are complex, as x + iy.
"""

from collections import defaultdict
from dataclasses import replace
from statistics import mode

import numpy as np

from recon.data.camera import Camera
from recon.data.capture import Capture, Shot
from recon.data.orientation import turned
from recon.data.photos import read_orientation, read_pixels
from recon.data.scene import Points
from recon.errors import InputError

SAMPLED_PHOTOS, SAMPLED_POINTS, FEWEST_POINTS = 6, 400, 20
SCALES = np.geomspace(0.9, 6, 380)  # times the least at which the points fit into the photos
STEPS = (0.004, 0.001, 0.0003)  # of each finer search, as shares of the scale and of the long side
WHOLE = 0.004  # a scale that is this close to a whole ratio is taken for it
LEAST_AGREEMENT, TURN_LEAD, SHIFT_LEAD = 0.4, 0.05, 0.01  # as correlations
TURNS = 1j ** np.arange(4)


def fitted_to_photos(capture: Capture) -> Capture:
    """The capture's cameras have the photos' present sizes, and the focal lengths that their file gave."""
    points = capture.points
    shots = [shot for shot in capture.shots if points and _is_telling(shot, points)]
    if points and shots:
        capture = _fitted(capture, shots, points)
    else:
        note = "With no coloured tracks to tell by, its cameras are taken to be for the photos as they are"
        capture = replace(capture, notes=[*capture.notes, note])
    reaches = [_reach(shot, points) for shot in capture.shots if points and len(_rows(shot))]
    if reaches and np.quantile(reaches, 0.9) > 1.05:
        raise _mismatch(capture, "its points land outside the photos that see them")
    return capture


def _fitted(capture: Capture, shots: list[Shot], points: Points) -> Capture:
    kinds = defaultdict(list)
    for shot in shots:
        kinds[read_orientation(shot.photo), shot.camera.width < shot.camera.height].append(shot)
    sample = [shot for kind in kinds.values() for shot in kind[:: len(kind) // SAMPLED_PHOTOS + 1]]
    scale, turns = _roughly(sample, points)
    scale, shift, agreement = _finely(sample, points, turns, scale)
    if agreement < LEAST_AGREEMENT:
        raise _mismatch(capture, "its points do not land on their own colours, at any scale")
    known = {shot: _turn(_agreement(shot, points, TURNS / scale, shift)) for shot in shots if any(turns)}
    turns = [known.get(shot, mode(turns)) for shot in capture.shots]

    fitted = []
    for shot, turn in zip(capture.shots, turns, strict=True):
        camera, offset = shot.camera, shift * TURNS[turn] / scale
        intrinsics = camera.fx / scale, camera.fy / scale, camera.cx + offset.real, camera.cy + offset.imag
        pose = turned(camera, turn).world_from_camera
        fitted.append(
            replace(shot, camera=Camera(camera.width, camera.height, *intrinsics, pose, camera.lens))
        )
    findings = {
        f"its cameras were made for photos {scale:.4g} times as large": scale != 1,
        f"its principal point is ({shift.real:z.1f}, {shift.imag:z.1f}) px off centre": shift,
        f"{np.count_nonzero(turns)} photos were turned since": any(turns),
    }
    notes = [f"By its points' colours, {finding}" for finding, holds in findings.items() if holds]
    return replace(capture, shots=fitted, notes=capture.notes + notes)


def _roughly(sample: list[Shot], points: Points) -> tuple[float, list[int]]:
    """The scale, and each photo's quarter turns."""
    reaches = (np.abs(_offsets(shot, points)) / np.hypot(shot.camera.cx, shot.camera.cy) for shot in sample)
    scales = SCALES * max(1e-3, *(np.quantile(reach, 0.95) for reach in reaches))
    scores = np.array([_agreement(shot, points, TURNS / scales[:, None], 0) for shot in sample])
    best = scores.max(2).mean(0).argmax()
    return float(scales[best]), list(map(_turn, scores[:, best]))


def _finely(
    sample: list[Shot], points: Points, turns: list[int], scale: float
) -> tuple[float, complex, float]:
    """The scale, the shift in the file's own pixels, and the agreement."""

    def best(scales: np.ndarray, shifts: np.ndarray) -> tuple[float, complex, float]:
        pairs = zip(sample, TURNS[turns], strict=True)
        scores = np.mean(
            [_agreement(shot, points, turn / scales[:, None], shifts) for shot, turn in pairs], 0
        )
        row, column = np.unravel_index(scores.argmax(), scores.shape)
        return float(scales[row]), complex(shifts[column]), float(scores.max())

    side, grid = scale * max(sample[0].camera.intrinsics[:2]), np.arange(-4, 5)
    centred = best(scale * np.linspace(0.99, 1.01, 41), np.zeros(1))
    shifted = centred
    for step in STEPS:
        shifts = shifted[1] + step * side * (grid + 1j * grid[:, None]).ravel()
        shifted = best(shifted[0] * (1 + step * grid), shifts)
    scale, shift, agreement = shifted if shifted[2] > centred[2] + SHIFT_LEAD else centred
    whole = round(scale) if scale > 1 else 1 / round(1 / scale)
    return whole if abs(scale / whole - 1) < WHOLE else scale, shift, agreement


def _agreement(shot: Shot, points: Points, factors: np.ndarray, shifts: np.ndarray | complex) -> np.ndarray:
    """How the points' colours correlate with the photo's, with their offsets shifted and then multiplied."""
    assert points.colors is not None
    pixels, own = read_pixels(shot.photo)[..., :3], points.colors.numpy()[_rows(shot)]
    height, width = pixels.shape[:2]
    spots = factors[..., None] * (_offsets(shot, points) + np.asarray(shifts)[..., None])
    x, y = (spots.real + width / 2).clip(0, width - 1), (spots.imag + height / 2).clip(0, height - 1)
    seen = pixels[y.astype(int), x.astype(int)].astype(np.float32)
    seen -= np.einsum("...nc->...c", seen)[..., None, :] / len(own)
    seen, own = seen.reshape(*spots.shape[:-1], -1), (own - own.mean(0)).ravel()
    return seen @ own / (np.linalg.norm(seen, axis=-1) * np.linalg.norm(own) + 1e-9)


def _turn(scores: np.ndarray) -> int:
    return int(scores.argmax()) if scores.max() > scores[0] + TURN_LEAD else 0


def _rows(shot: Shot) -> np.ndarray:
    rows = np.zeros(0, int) if shot.observed is None else shot.observed
    return rows[:: len(rows) // SAMPLED_POINTS + 1]


def _is_telling(shot: Shot, points: Points) -> bool:
    if len(rows := _rows(shot)) < FEWEST_POINTS or points.colors is None:
        return False
    return bool(points.colors.numpy()[rows].std(0).max() > 0.01)


def _offsets(shot: Shot, points: Points) -> np.ndarray:
    """Of the points that it sees, from the photo's centre."""
    pixels = shot.camera.project(points.positions[_rows(shot)])[0].numpy()
    return (pixels - np.divide(shot.camera.intrinsics[:2], 2)) @ [1, 1j]


def _reach(shot: Shot, points: Points) -> float:
    """How far out nearly all of its points land: 1 is the photo's edge."""
    offsets, (width, height) = _offsets(shot, points), shot.camera.intrinsics[:2]
    return 2 * float(np.quantile(np.maximum(abs(offsets.real) / width, abs(offsets.imag) / height), 0.9))


def _mismatch(capture: Capture, fact: str) -> InputError:
    return InputError(
        f"{capture.source} was not made for these photos: {fact}. "
        "Use the photos that it was made from, uncropped, and list them in its order in list.txt."
    )
