"""Gaussians as a splat PLY, a `.splat` or an SPZ file, in the input's coordinates."""

import gzip
import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
import torch
from scipy.special import expit

from recon.data.packing import HARMONICS, smallest_three
from recon.data.pieces import slices
from recon.data.place import place_comments
from recon.data.ply import ANTIALIASED_COMMENT, UP_COMMENT
from recon.data.scene import Similarity
from recon.data.splats import dot_splat, spz
from recon.errors import InputError
from recon.export.files import replacing
from recon.points.field import PointField
from recon.points.gaussians import SH_0

log = logging.getLogger(__name__)

FINE_STEP = 2.0**-13  # of the normalised frame; rounding positions to it moves them by well under a pixel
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
    def of(cls, field: PointField, transform: Similarity, rows: slice = slice(None)) -> "SplatArrays":
        arrays = {f.name: getattr(field.gaussians, f.name)[rows].detach().cpu().numpy() for f in fields(cls)}
        arrays["means"] = transform.to_input(arrays["means"])
        arrays["log_scales"] = arrays["log_scales"] - math.log(transform.scale)
        norms = np.linalg.norm(arrays["quaternions"], axis=1, keepdims=True)
        # Not every viewer normalises.
        arrays["quaternions"] = np.where(
            norms > 0, arrays["quaternions"] / norms.clip(1e-30), np.eye(1, 4, dtype=np.float32)
        )
        return cls(**arrays)

    @classmethod
    def pieces(cls, field: PointField, transform: Similarity) -> Iterator["SplatArrays"]:
        return (cls.of(field, transform, rows) for rows in slices(field.primitives))


def input_bounds(field: PointField, transform: Similarity) -> np.ndarray:
    """(2, 3): the least and the greatest coordinates of the means, or the centre's if there are none."""
    means = field.gaussians.means.detach()
    return transform.to_input(
        torch.stack(means.aminmax(dim=0)).cpu().numpy() if len(means) else np.zeros((2, 3))
    )


def encoded(count: int, encode: Callable[[slice], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Columns for so many Gaussians, from those that `encode` gives for each piece of them."""
    columns: dict[str, np.ndarray] = {}
    for rows in slices(count):
        for name, values in encode(rows).items():
            if name not in columns:
                columns[name] = np.empty((count, *values.shape[1:]), values.dtype)
            columns[name][rows] = values
    return columns


def warn_if_antialiased(field: PointField, path: Path) -> None:
    if field.antialiased:
        log.warning("%s cannot say that it is antialiased. Tell the viewer, or export PLY or SPZ.", path)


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
    bands, is_double = HARMONICS[degree], exact and field.gaussians.means.dtype == torch.float64
    warn_if_coarse(float32_step(transform), transform, path)
    names = ["nx", "ny", "nz", *_numbered("f_dc", 3), *_numbered("f_rest", 3 * bands)]
    names += ["opacity", *_numbered("scale", 3), *_numbered("rot", 4)]
    header = ["ply", "format binary_little_endian 1.0"]
    header += [f"comment {ANTIALIASED_COMMENT}"] if field.antialiased else []
    header += (
        [] if up is None else [f"comment {UP_COMMENT} {' '.join(f'{x:z.{9 if exact else 6}f}' for x in up)}"]
    )
    header += [f"comment {comment}" for comment in place_comments(transform)]
    header += [f"element vertex {field.primitives}"]
    header += [f"property {'double' if is_double else 'float'} {axis}" for axis in "xyz"]
    header += [*(f"property float {name}" for name in names), "end_header", ""]
    with replacing(path) as partial, partial.open("wb") as file:
        file.write("\n".join(header).encode("ascii"))
        for splats in SplatArrays.pieces(field, transform):
            count, means = (
                len(splats.means),
                np.ascontiguousarray(splats.means, "<f8" if is_double else "<f4"),
            )
            columns = [np.zeros((count, 3), np.float32), splats.sh_dc]
            columns += [splats.sh_rest[..., :bands].reshape(count, 3 * bands), splats.opacity_logits]
            others = np.concatenate([*columns, splats.log_scales, splats.quaternions], 1, dtype="<f4").copy(
                "C"
            )
            file.write(np.hstack([means.view(np.uint8), others.view(np.uint8)]).tobytes())


def _numbered(name: str, count: int) -> list[str]:
    return [f"{name}_{number}" for number in range(count)]


def write_dot_splat(field: PointField, transform: Similarity, path: Path) -> None:
    """32 bytes a Gaussian and no view-dependent colour. The most visible come first, for streaming."""
    warn_if_coarse(float32_step(transform), transform, path)
    warn_if_antialiased(field, path)

    def encode(piece: slice) -> dict[str, np.ndarray]:
        splats = SplatArrays.of(field, transform, piece)
        opacities, rows = expit(splats.opacity_logits), np.empty(len(splats.means), dot_splat.ROW)
        rows["mean"] = splats.means
        rows["scale"] = np.exp(splats.log_scales)
        rows["rgba"] = byte_codes(255 * np.hstack([0.5 + SH_0 * splats.sh_dc, opacities]))
        rows["wxyz"] = byte_codes(128 * splats.quaternions + 128)
        return {"rows": rows, "keys": -np.exp(splats.log_scales.sum(1, dtype=np.float64)) * opacities[:, 0]}

    columns = encoded(field.primitives, encode)
    order = columns["keys"].argsort(kind="stable")
    with replacing(path) as partial, partial.open("wb") as file:
        file.writelines(columns["rows"][order[piece]].tobytes() for piece in slices(len(order)))


def _smallest_three(xyzw: np.ndarray) -> np.ndarray:
    """Packs unit quaternions: 2 bits name the largest component, and each other takes a sign and 9 bits."""
    largest, others = smallest_three(xyzw)
    codes = (others < 0) << 9 | (511 * np.abs(others)).round().astype(np.int64)
    return (largest << 30 | codes[:, 0] << 20 | codes[:, 1] << 10 | codes[:, 2]).astype("<u4")


def _fractional_bits(bounds: np.ndarray, transform: Similarity, path: Path) -> int:
    """As many as the scene's detail needs, if its farthest point then fits SPZ's signed 24 bits."""
    reach = float(np.abs(bounds).max(initial=1e-9))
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
    bits = _fractional_bits(input_bounds(field, transform), transform, path)
    columns = encoded(
        field.primitives,
        lambda rows: _spz_columns(SplatArrays.of(field, transform, rows), bits, degree, coarse),
    )
    if (clipped := columns.pop("clipped").sum()) > 0.01 * field.primitives:
        log.warning("%s: %d Gaussians are too large or too small for SPZ. %s", path, clipped, CURE)
    with (
        replacing(path) as partial,
        partial.open("wb") as file,
        gzip.GzipFile("", "wb", 6, file, 0) as stream,
    ):
        stream.write(spz.HEADER.pack(spz.MAGIC, 3, field.primitives, degree, bits, field.antialiased, 0))
        stream.writelines(
            column[rows].tobytes() for column in columns.values() for rows in slices(len(column))
        )


def _spz_columns(splats: SplatArrays, bits: int, degree: int, coarse: bool) -> dict[str, np.ndarray]:
    """In the file's order, and then which Gaussians have sizes that it cannot hold."""
    position_signs, rotation_signs, harmonic_signs = spz.mirror_signs()
    fixed_point = (splats.means * position_signs * 2.0**bits).round().astype("<i4")
    scale_codes = 16 * (splats.log_scales + 10)
    sh = (splats.sh_rest * harmonic_signs).transpose(0, 2, 1)[:, : HARMONICS[degree]]
    sh_steps = np.array([[4]] * 3 + [[8]] * 12, np.float32)  # 6 bits, then 5, which gzip rewards
    sh_steps = sh_steps[: HARMONICS[degree]] * (1 + coarse)
    return {
        "positions": fixed_point[..., None].view(np.uint8)[..., :3],
        "opacities": byte_codes(255 * expit(splats.opacity_logits)),
        "colors": byte_codes(255 * (0.5 + spz.COLOR_SCALE * splats.sh_dc)),
        "scales": byte_codes(scale_codes),
        "rotations": _smallest_three(np.roll(splats.quaternions * rotation_signs, -1, axis=1)),
        "harmonics": byte_codes((128 * sh / sh_steps).round() * sh_steps + 128),
        "clipped": (scale_codes.max(1) > 256) | (scale_codes.max(1) < -1),
    }
