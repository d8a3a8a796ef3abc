"""Gaussians as a splat PLY, a `.splat` or an SPZ file, in the input's coordinates."""

import gzip
import logging
import math
import struct
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
from scipy.special import expit

from recon.data.ply import ANTIALIASED_COMMENT
from recon.data.scene import Similarity
from recon.errors import InputError
from recon.export.files import replacing
from recon.points.field import PointField
from recon.points.gaussians import SH_0

log = logging.getLogger(__name__)

FINE_STEP = 2.0**-13  # of the normalised frame; rounding positions to it moves them by well under a pixel
CURE = "`recon export --normalised` writes the scene centred and at unit size."

PLY_PROPERTIES = [
    *["x", "y", "z", "nx", "ny", "nz"],
    *(f"f_dc_{i}" for i in range(3)),
    *(f"f_rest_{i}" for i in range(45)),
    "opacity",
    *(f"scale_{i}" for i in range(3)),
    *(f"rot_{i}" for i in range(4)),
]

# SPZ stores right-up-back axes where a PLY stores right-down-front: half a turn about x.
SPZ_AXIS_SIGNS = np.array([1, -1, -1])
# That turn negates each harmonic whose degree in y and z together is odd.
SPZ_SH_SIGNS = np.array([-1, -1, 1, -1, 1, 1, -1, 1, -1, 1, -1, -1, 1, -1, 1])
SPZ_COLOR_SCALE = 0.15


@dataclass(frozen=True)
class _Splats:
    """`Gaussians` as arrays in the input's frame, with float64 means."""

    means: np.ndarray
    log_scales: np.ndarray
    quaternions: np.ndarray
    opacity_logits: np.ndarray
    sh_dc: np.ndarray
    sh_rest: np.ndarray

    @classmethod
    def of(cls, field: PointField, transform: Similarity) -> "_Splats":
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


def _warn_if_coarse(step: float, transform: Similarity, path: Path) -> None:
    if step * transform.scale > FINE_STEP:
        log.warning(
            "%s loses detail: the scene reaches so far from its origin that this format rounds positions "
            "to steps of %.3g. %s",
            *(path, step, CURE),
        )


def _to_bytes(values: np.ndarray) -> np.ndarray:
    return values.round().clip(0, 255).astype(np.uint8)


def write_splat_ply(field: PointField, transform: Similarity, path: Path) -> None:
    """The standard 62 float32 properties a Gaussian."""
    splats = _Splats.of(field, transform)
    count = len(splats.means)
    _warn_if_coarse(float32_step(transform), transform, path)
    columns = [
        *(splats.means, np.zeros((count, 3)), splats.sh_dc, splats.sh_rest.reshape(count, 45)),
        *(splats.opacity_logits, splats.log_scales, splats.quaternions),
    ]
    comments = [f"comment {ANTIALIASED_COMMENT}"] if field.antialiased else []
    header = ["ply", "format binary_little_endian 1.0", *comments, f"element vertex {count}"]
    header += [f"property float {name}" for name in PLY_PROPERTIES] + ["end_header", ""]
    with replacing(path) as partial, partial.open("wb") as file:
        file.write("\n".join(header).encode("ascii"))
        np.concatenate(columns, axis=1, dtype="<f4").tofile(file)


def write_dot_splat(field: PointField, transform: Similarity, path: Path) -> None:
    """32 bytes a Gaussian and no view-dependent colour. The most visible come first, for streaming."""
    splats = _Splats.of(field, transform)
    _warn_if_coarse(float32_step(transform), transform, path)
    if field.antialiased:
        log.warning("%s cannot say that it is antialiased. Tell the viewer, or export PLY or SPZ.", path)
    opacities = expit(splats.opacity_logits)
    rows = np.empty(
        len(splats.means), [("mean", "<f4", 3), ("scale", "<f4", 3), ("rgba", "u1", 4), ("wxyz", "u1", 4)]
    )
    rows["mean"] = splats.means
    rows["scale"] = np.exp(splats.log_scales)
    rows["rgba"] = _to_bytes(255 * np.hstack([0.5 + SH_0 * splats.sh_dc, opacities]))
    rows["wxyz"] = _to_bytes(128 * splats.quaternions + 128)
    order = np.argsort(-np.exp(splats.log_scales.sum(1, dtype=np.float64)) * opacities[:, 0], kind="stable")
    with replacing(path) as partial:
        rows[order].tofile(partial)


def _smallest_three(xyzw: np.ndarray) -> np.ndarray:
    """Packs unit quaternions: 2 bits name the largest component, and each other takes a sign and 9 bits."""
    largest = np.abs(xyzw).argmax(1)[:, None]
    xyzw = xyzw * np.sign(np.take_along_axis(xyzw, largest, 1))
    others = xyzw[np.arange(4) != largest].reshape(-1, 3)
    codes = (others < 0) << 9 | (511 * math.sqrt(2) * np.abs(others)).round().astype(np.int64)
    return (largest[:, 0] << 30 | codes[:, 0] << 20 | codes[:, 1] << 10 | codes[:, 2]).astype("<u4")


def _fractional_bits(means: np.ndarray, transform: Similarity, path: Path) -> int:
    """As many as the scene's detail needs, if its farthest point then fits SPZ's signed 24 bits."""
    reach = float(np.abs(means).max(initial=1e-9))
    fitting = math.floor(math.log2((2**23 - 1) / reach))
    if fitting < 0:
        raise InputError(f"{path}: SPZ cannot hold a coordinate of {reach:.3g}. {CURE}")
    needed = math.ceil(math.log2(transform.scale / FINE_STEP))
    bits = min(max(needed, 12), fitting, 30)
    if bits < needed - 2:  # SPZ is lossy anyway, so a slightly coarser step is no news
        _warn_if_coarse(2.0**-bits, transform, path)
    return bits


def write_spz(field: PointField, transform: Similarity, path: Path) -> None:
    """SPZ version 3: quantised columns in one gzip stream."""
    splats = _Splats.of(field, transform)
    bits = _fractional_bits(splats.means, transform, path)
    fixed_point = (splats.means * SPZ_AXIS_SIGNS * 2.0**bits).round().astype("<i4")
    scale_codes = 16 * (splats.log_scales + 10)
    clipped = (scale_codes.max(1) > 256) | (scale_codes.max(1) < -1)
    if clipped.sum() > 0.01 * len(clipped):
        log.warning("%s: %d Gaussians are too large or too small for SPZ. %s", path, clipped.sum(), CURE)
    xyzw = np.hstack([splats.quaternions[:, 1:] * SPZ_AXIS_SIGNS, splats.quaternions[:, :1]])
    sh = (splats.sh_rest * SPZ_SH_SIGNS.astype(np.float32)).transpose(0, 2, 1)
    sh_steps = np.array([[4]] * 3 + [[8]] * 12, np.float32)  # 6 bits, then 5, which gzip rewards
    columns = [
        fixed_point.reshape(-1, 1).view(np.uint8)[:, :3],
        _to_bytes(255 * expit(splats.opacity_logits)),
        _to_bytes(255 * (0.5 + SPZ_COLOR_SCALE * splats.sh_dc)),
        _to_bytes(scale_codes),
        _smallest_three(xyzw),
        _to_bytes((128 * sh / sh_steps).round() * sh_steps + 128),
    ]
    header = struct.pack("<4sIIBBBB", b"NGSP", 3, len(splats.means), 3, bits, field.antialiased, 0)
    with replacing(path) as partial:
        partial.write_bytes(gzip.compress(header + b"".join(c.tobytes() for c in columns), 6, mtime=0))
