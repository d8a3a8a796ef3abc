"""Gaussians as a bundled SOG of version 2, which every reader of the format knows."""

import io
import json
import math
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from scipy.special import expit
from torch import Tensor

from recon.data.packing import HARMONICS, smallest_three
from recon.data.pieces import slices
from recon.data.place import place_entry, place_of
from recon.data.scene import Similarity
from recon.data.splats.sog import FIRST_TAG, META, PALETTE_ROW
from recon.export.codebooks import BRANCHES, levels, nearest_levels, palette
from recon.export.files import replacing
from recon.export.importance import Importance
from recon.export.splats import SplatArrays, byte_codes, encoded, input_bounds, warn_if_coarse
from recon.points import Gaussians, PointField
from recon.points.order import spatial_order

GAUSSIANS_AN_ENTRY = 14  # of the palette of harmonics; an entry takes as many bytes as two or three Gaussians
FEWEST_ENTRIES, MOST_ENTRIES = 256, 2**16
CHUNK_BRANCHES = 128  # fewer than usual, since every chunk has a palette to fit
IMAGES = ("shN_centroids", "shN_labels", "means_l", "means_u", "quats", "scales", "sh0")


@dataclass(frozen=True)
class Sog:
    meta: dict[str, Any]
    images: dict[str, np.ndarray]  # (pixels, 3 or 4) bytes
    step: float  # between positions, at the scene's centre


def about(field: PointField, transform: Similarity, up: np.ndarray | None) -> dict[str, Any]:
    """What a SOG, or the index of a streamed one, says of the whole scene."""
    asset = {"generator": "recon", **({} if up is None else {"up": up.tolist()})}
    mode = {"model": "antialiased"} if field.antialiased else {}
    return {"asset": asset | place_entry(place_of(transform)), **mode}


def encode_sog(
    field: PointField,
    transform: Similarity,
    importance: Importance,
    up: np.ndarray | None,
    palette_factor: float = 1,
    degree: int = 3,
    is_chunk: bool = False,
) -> Sog:
    """The codebooks favour the Gaussians that are used most.

    A chunk of a streamed SOG keeps their order, and leaves it to the index to describe the scene.
    """
    gaussians, importance = field.gaussians.map(Tensor.cpu), importance.map(Tensor.cpu)
    weights = importance.weights / importance.weights.mean().clamp_min(1e-30) + 0.02
    count, images = len(gaussians), {}
    meta: dict[str, Any] = {
        "version": 2,
        **about(field, Similarity() if is_chunk else transform, up),
        "count": count,
    }

    if degree := next((d for d in range(degree, 0, -1) if _has_degree(gaussians, d)), 0):
        size = int(min(palette_factor * max(count / GAUSSIANS_AN_ENTRY, FEWEST_ENTRIES), MOST_ENTRIES))
        bands = HARMONICS[degree]
        entries, labels = palette(
            gaussians.sh_rest[..., :bands], weights, size, CHUNK_BRANCHES if is_chunk else BRANCHES
        )
        codebook = levels(entries.numpy(), torch.bincount(labels, weights, len(entries)).numpy())
        codes = nearest_levels(entries.numpy(), codebook).reshape(-1, 3, bands)
        stored = torch.from_numpy(codebook[codes])
        gaussians = recolored(gaussians, importance, lambda rows: stored[labels[rows]])
        images["shN_centroids"] = codes.transpose(0, 2, 1).reshape(-1, 3)
        images["shN_labels"] = labels.numpy().astype("<u4")[:, None].view(np.uint8)[:, :3]
        meta["shN"] = {"count": len(entries), "bands": degree, "codebook": codebook.tolist()}
    else:
        gaussians = recolored(gaussians, importance, lambda rows: gaussians.sh_rest[rows, :, :0])

    field, (low, high) = replace(field, gaussians=gaussians), _squeezed(input_bounds(field, transform))
    high = np.maximum(high, low + 1e-9)
    sizes = levels(gaussians.log_scales.numpy(), weights.numpy()) - math.log(transform.scale)
    colors = levels(gaussians.sh_dc.numpy(), weights.numpy())
    meta["means"], meta["quats"] = {"mins": low.tolist(), "maxs": high.tolist()}, {}
    meta["scales"], meta["sh0"] = {"codebook": sizes.tolist()}, {"codebook": colors.tolist()}

    def encode(rows: slice) -> dict[str, np.ndarray]:
        splats = SplatArrays.of(field, transform, rows)
        places = (65535 * (_squeezed(splats.means) - low) / (high - low)).round().astype(np.uint16)
        largest, others = smallest_three(splats.quaternions)
        opacities = byte_codes(255 * expit(splats.opacity_logits))
        return {
            "means_l": (places & 255).astype(np.uint8),
            "means_u": (places >> 8).astype(np.uint8),
            "quats": byte_codes(np.column_stack([127.5 * (others + 1), FIRST_TAG + largest])),
            "scales": nearest_levels(splats.log_scales, sizes),
            "sh0": np.column_stack([nearest_levels(splats.sh_dc, colors), opacities]),
        }

    images |= encoded(count, encode)
    if not is_chunk:  # neighbouring pixels are then alike, which WebP rewards
        order = spatial_order(gaussians.means).numpy()
        images |= {name: rows[order] for name, rows in images.items() if name != "shN_centroids"}
    for name in images:
        meta[name.partition("_")[0]].setdefault("files", []).append(f"{name}.webp")
    return Sog(meta, images, float(((high - low) / 65535 * (1 + np.abs(transform.centre))).max()))


def recolored(gaussians: Gaussians, importance: Importance, kept: Callable[[slice], Tensor]) -> Gaussians:
    """With the base colours that go with coarser harmonics, of which `kept` gives the first bands."""
    sh_dc = torch.empty_like(gaussians.sh_dc)
    for rows in slices(len(gaussians)):
        piece, own = gaussians.map(itemgetter(rows)), importance.map(itemgetter(rows))
        bands = kept(rows)
        sh_dc[rows] = own.with_harmonics(
            piece, torch.nn.functional.pad(bands, (0, 15 - bands.shape[2]))
        ).sh_dc
    return replace(gaussians, sh_dc=sh_dc)


def _has_degree(gaussians: Gaussians, degree: int) -> bool:
    bands = gaussians.sh_rest[..., HARMONICS[degree - 1] : HARMONICS[degree]]
    return any(bands[rows].any() for rows in slices(len(bands)))


def _squeezed(positions: np.ndarray) -> np.ndarray:
    return np.sign(positions) * np.log1p(np.abs(positions))


def sog_files(sog: Sog) -> Iterator[tuple[str, bytes]]:
    """Their names and content."""
    widths = {"shN_centroids": PALETTE_ROW * HARMONICS[sog.meta["shN"]["bands"]]} if "shN" in sog.meta else {}
    for name, rows in sog.images.items():
        yield f"{name}.webp", _webp(rows, widths.get(name))
    yield META, json.dumps(sog.meta).encode()


def write_sog(sog: Sog, transform: Similarity, path: Path) -> None:
    warn_if_coarse(sog.step / 8, transform, path)  # the format is lossy anyway
    with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, data in sog_files(sog):
            archive.writestr(zipfile.ZipInfo(name), data)


def _webp(rows: np.ndarray, width: int | None) -> bytes:
    """(N, 3 or 4) bytes as a lossless image, by default a square one."""
    width = width or 4 * math.ceil(math.sqrt(len(rows)) / 4)
    padded = np.pad(rows.astype(np.uint8), [(0, -len(rows) % width), (0, 0)], mode="edge")
    file = io.BytesIO()
    image = Image.fromarray(padded.reshape(-1, width, rows.shape[1]))
    # Without `exact`, the colours of clear pixels would be dropped. More effort gives no smaller a file.
    image.save(file, "WEBP", lossless=True, exact=True, method=2, quality=50)
    return file.getvalue()
