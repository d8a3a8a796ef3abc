"""Gaussians as a splat PLY, a `.splat` or an SPZ file, in the input's coordinates."""

import gzip
import logging
import math
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
import torch
from scipy.special import expit

from recon.data.packing import HARMONICS, smallest_three
from recon.data.ply import ANTIALIASED_COMMENT, UP_COMMENT
from recon.data.scene import Similarity
from recon.data.splats import dot_splat, spz
from recon.errors import InputError
from recon.export.files import replacing
from recon.points.field import PointField
from recon.points.gaussians import SH_0

log = logging.getLogger(__name__)

FINE_STEP = 2.0**-13  # of the normalised frame; rounding positions to it moves them by well under a pixel
ROWS_A_WRITE = 2**14
CURE = "`recon export --normalised` writes the scene centred and at unit size."


@dataclass(frozen=True)
class SplatArrays:
    """`Gaussians` as arrays in the input's frame, with float64 means."""

    means: np.ndarray
    log_scales: np.ndarray
    quaternions: np.ndarray
    opacity_logits: np.ndarray
    sh_dc: np.ndarray
    sh_rest: np.ndarray

    @classmethod
    def of(cls, field: PointField, transform: Similarity) -> "SplatArrays":
        arrays = {f.name: getattr(field.gaussians, f.name).detach().cpu().numpy() for f in fields(cls)}
        arrays["means"] = transform.to_input(arrays["means"])
        arrays["log_scales"] = arrays["log_scales"] - math.log(transform.scale)
        norms = np.linalg.norm(arrays["quaternions"], axis=1, keepdims=True)
        # Not every viewer normalises.
        arrays["quaternions"] = np.where(
            norms > 0, arrays["quaternions"] / norms.clip(1e-30), np.eye(1, 4, dtype=np.float32)
        )
        return cls(**arrays)


def float32_step(transform: Similarity) -> float:
    """The spacing of float32 positions at the scene's centre, in the input's units."""
    return float(np.spacing(np.abs(transform.centre).max().astype(np.float32)))


def warn_if_coarse(step: float, transform: Similarity, path: Path) -> None:
    if step * transform.scale > FINE_STEP:
        log.warning(
            "%s loses detail: the scene reaches so far from its origin that this format rounds positions "
            "to steps of %.3g. %s",
            *(path, step, CURE),
        )


def byte_codes(values: np.ndarray) -> np.ndarray:
    return values.round().clip(0, 255).astype(np.uint8)


def write_splat_ply(
    field: PointField,
    transform: Similarity,
    path: Path,
    up: np.ndarray | None = None,
    degree: int = 3,
    exact: bool = False,
) -> None:
    """At degree 3, the standard 62 float32 properties a Gaussian.

    If `exact`, float64 means are stored as doubles. `up` then has more digits than in a run's splats.ply,
    so a run does not take the file for its own.
    """
    splats, bands = SplatArrays.of(field, transform), HARMONICS[degree]
    count, is_double = len(splats.means), exact and field.gaussians.means.dtype == torch.float64
    warn_if_coarse(float32_step(transform), transform, path)
    means = np.ascontiguousarray(splats.means, "<f8" if is_double else "<f4")
    columns = [np.zeros((count, 3), np.float32), splats.sh_dc]
    columns += [splats.sh_rest[..., :bands].reshape(count, 3 * bands), splats.opacity_logits]
    columns += [splats.log_scales, splats.quaternions]
    names = ["nx", "ny", "nz", *_numbered("f_dc", 3), *_numbered("f_rest", 3 * bands)]
    names += ["opacity", *_numbered("scale", 3), *_numbered("rot", 4)]
    header = ["ply", "format binary_little_endian 1.0"]
    header += [f"comment {ANTIALIASED_COMMENT}"] if field.antialiased else []
    header += (
        [] if up is None else [f"comment {UP_COMMENT} {' '.join(f'{x:z.{9 if exact else 6}f}' for x in up)}"]
    )
    header += [f"element vertex {count}"]
    header += [f"property {'double' if is_double else 'float'} {axis}" for axis in "xyz"]
    header += [*(f"property float {name}" for name in names), "end_header", ""]
    with replacing(path) as partial, partial.open("wb") as file:
        file.write("\n".join(header).encode("ascii"))
        for first in range(0, count, ROWS_A_WRITE):
            rows = slice(first, first + ROWS_A_WRITE)
            others = np.concatenate([column[rows] for column in columns], axis=1, dtype="<f4").copy("C")
            file.write(np.hstack([means[rows].view(np.uint8), others.view(np.uint8)]).tobytes())


def _numbered(name: str, count: int) -> list[str]:
    return [f"{name}_{number}" for number in range(count)]


def write_dot_splat(field: PointField, transform: Similarity, path: Path) -> None:
    """32 bytes a Gaussian and no view-dependent colour. The most visible come first, for streaming."""
    splats = SplatArrays.of(field, transform)
    warn_if_coarse(float32_step(transform), transform, path)
    if field.antialiased:
        log.warning("%s cannot say that it is antialiased. Tell the viewer, or export PLY or SPZ.", path)
    opacities = expit(splats.opacity_logits)
    rows = np.empty(len(splats.means), dot_splat.ROW)
    rows["mean"] = splats.means
    rows["scale"] = np.exp(splats.log_scales)
    rows["rgba"] = byte_codes(255 * np.hstack([0.5 + SH_0 * splats.sh_dc, opacities]))
    rows["wxyz"] = byte_codes(128 * splats.quaternions + 128)
    order = np.argsort(-np.exp(splats.log_scales.sum(1, dtype=np.float64)) * opacities[:, 0], kind="stable")
    with replacing(path) as partial:
        partial.write_bytes(rows[order].tobytes())


def _smallest_three(xyzw: np.ndarray) -> np.ndarray:
    """Packs unit quaternions: 2 bits name the largest component, and each other takes a sign and 9 bits."""
    largest, others = smallest_three(xyzw)
    codes = (others < 0) << 9 | (511 * np.abs(others)).round().astype(np.int64)
    return (largest << 30 | codes[:, 0] << 20 | codes[:, 1] << 10 | codes[:, 2]).astype("<u4")


def _fractional_bits(means: np.ndarray, transform: Similarity, path: Path) -> int:
    """As many as the scene's detail needs, if its farthest point then fits SPZ's signed 24 bits."""
    reach = float(np.abs(means).max(initial=1e-9))
    fitting = math.floor(math.log2((2**23 - 1) / reach))
    if fitting < 0:
        raise InputError(f"{path}: SPZ cannot hold a coordinate of {reach:.3g}. {CURE}")
    needed = math.ceil(math.log2(transform.scale / FINE_STEP))
    bits = min(max(needed, 12), fitting, 30)
    if bits < needed - 2:  # SPZ is lossy anyway, so a slightly coarser step is no news
        warn_if_coarse(2.0**-bits, transform, path)
    return bits


def write_spz(
    field: PointField, transform: Similarity, path: Path, degree: int = 3, coarse: bool = False
) -> None:
    """SPZ version 3: quantised columns in one gzip stream. If `coarse`, harmonics lose one more bit."""
    position_signs, rotation_signs, harmonic_signs = spz.mirror_signs()
    splats = SplatArrays.of(field, transform)
    bits = _fractional_bits(splats.means, transform, path)
    fixed_point = (splats.means * position_signs * 2.0**bits).round().astype("<i4")
    scale_codes = 16 * (splats.log_scales + 10)
    clipped = (scale_codes.max(1) > 256) | (scale_codes.max(1) < -1)
    if clipped.sum() > 0.01 * len(clipped):
        log.warning("%s: %d Gaussians are too large or too small for SPZ. %s", path, clipped.sum(), CURE)
    xyzw = np.roll(splats.quaternions * rotation_signs, -1, axis=1)
    sh = (splats.sh_rest * harmonic_signs).transpose(0, 2, 1)[:, : HARMONICS[degree]]
    sh_steps = np.array([[4]] * 3 + [[8]] * 12, np.float32)  # 6 bits, then 5, which gzip rewards
    sh_steps = sh_steps[: HARMONICS[degree]] * (1 + coarse)
    columns = [
        fixed_point.reshape(-1, 1).view(np.uint8)[:, :3],
        byte_codes(255 * expit(splats.opacity_logits)),
        byte_codes(255 * (0.5 + spz.COLOR_SCALE * splats.sh_dc)),
        byte_codes(scale_codes),
        _smallest_three(xyzw),
        byte_codes((128 * sh / sh_steps).round() * sh_steps + 128),
    ]
    header = spz.HEADER.pack(spz.MAGIC, 3, len(splats.means), degree, bits, field.antialiased, 0)
    with replacing(path) as partial:
        partial.write_bytes(gzip.compress(header + b"".join(c.tobytes() for c in columns), 6, mtime=0))
