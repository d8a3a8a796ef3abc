"""Gaussians as a bundled SOG of version 2, which every reader of the format knows."""

import io
import json
import math
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from scipy.special import expit

from recon.data.packing import HARMONICS, smallest_three
from recon.data.scene import Similarity
from recon.data.splats.sog import FIRST_TAG, META, PALETTE_ROW
from recon.export.codebooks import levels, nearest_levels, palette
from recon.export.files import replacing
from recon.export.importance import Importance
from recon.export.splats import SplatArrays, byte_codes, warn_if_coarse
from recon.points import PointField
from recon.points.order import spatial_order

GAUSSIANS_AN_ENTRY = 14  # of the palette of harmonics; an entry takes as many bytes as two or three Gaussians
FEWEST_ENTRIES, MOST_ENTRIES = 256, 2**16


@dataclass(frozen=True)
class Sog:
    meta: dict[str, Any]
    images: dict[str, np.ndarray]  # (pixels, 3 or 4) bytes
    step: float  # between positions, at the scene's centre


def encode_sog(
    field: PointField,
    transform: Similarity,
    importance: Importance,
    up: np.ndarray | None,
    palette_factor: float = 1,
) -> Sog:
    """The codebooks favour the Gaussians that are used most."""
    order = spatial_order(field.gaussians.means)  # neighbouring pixels are then alike, which WebP rewards
    gaussians = field.gaussians.map(lambda tensor: tensor[order].cpu())
    importance = importance.map(lambda tensor: tensor[order].cpu())
    weights = importance.weights / importance.weights.mean().clamp_min(1e-30) + 0.02
    count, images = len(gaussians), {}
    about = {"generator": "recon", **({} if up is None else {"up": up.tolist()})}
    meta: dict[str, Any] = {"version": 2, "asset": about, "count": count}
    meta |= {"model": "antialiased"} if field.antialiased else {}

    if degree := next((d for d in (3, 2, 1) if gaussians.sh_rest[..., HARMONICS[d - 1] :].any()), 0):
        size = int(min(palette_factor * max(count / GAUSSIANS_AN_ENTRY, FEWEST_ENTRIES), MOST_ENTRIES))
        bands = HARMONICS[degree]
        entries, labels = palette(gaussians.sh_rest[..., :bands].flatten(1), weights, size)
        codebook = levels(entries.numpy(), torch.bincount(labels, weights, len(entries)).numpy())
        codes = nearest_levels(entries.numpy(), codebook).reshape(-1, 3, bands)
        stored = torch.from_numpy(codebook[codes])[labels]
        gaussians = importance.with_harmonics(gaussians, torch.nn.functional.pad(stored, (0, 15 - bands)))
        images["shN_centroids"] = codes.transpose(0, 2, 1).reshape(-1, 3)
        images["shN_labels"] = labels.numpy().astype("<u4")[:, None].view(np.uint8)[:, :3]
        meta["shN"] = {"count": len(entries), "bands": degree, "codebook": codebook.tolist()}

    splats = SplatArrays.of(replace(field, gaussians=gaussians), transform)
    squeezed = np.sign(splats.means) * np.log1p(np.abs(splats.means))
    low, high = squeezed.min(0), np.maximum(squeezed.max(0), squeezed.min(0) + 1e-9)
    steps = (high - low) / 65535 * (1 + np.abs(transform.centre))
    places = (65535 * (squeezed - low) / (high - low)).round().astype(np.uint16)
    images["means_l"], images["means_u"] = places & 255, places >> 8
    meta["means"] = {"mins": low.tolist(), "maxs": high.tolist()}

    largest, others = smallest_three(splats.quaternions)
    images["quats"] = np.column_stack([byte_codes(127.5 * (others + 1)), FIRST_TAG + largest])
    meta["quats"] = {}
    opacities = byte_codes(255 * expit(splats.opacity_logits))
    for name, values, alpha in (("scales", splats.log_scales, []), ("sh0", splats.sh_dc, [opacities])):
        codebook = levels(values, weights.numpy())
        images[name] = np.column_stack([nearest_levels(values, codebook), *alpha])
        meta[name] = {"codebook": codebook.tolist()}

    for name in images:
        meta[name.partition("_")[0]].setdefault("files", []).append(f"{name}.webp")
    return Sog(meta, images, float(steps.max()))


def write_sog(sog: Sog, transform: Similarity, path: Path) -> None:
    warn_if_coarse(sog.step / 8, transform, path)  # the format is lossy anyway
    widths = {"shN_centroids": PALETTE_ROW * HARMONICS[sog.meta["shN"]["bands"]]} if "shN" in sog.meta else {}
    files = {f"{name}.webp": _webp(rows, widths.get(name)) for name, rows in sog.images.items()}
    files[META] = json.dumps(sog.meta).encode()
    with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data)


def _webp(rows: np.ndarray, width: int | None) -> bytes:
    """(N, 3 or 4) bytes as a lossless image, by default a square one."""
    width = width or 4 * math.ceil(math.sqrt(len(rows)) / 4)
    padded = np.pad(rows.astype(np.uint8), [(0, -len(rows) % width), (0, 0)], mode="edge")
    encoded = io.BytesIO()
    # Without `exact`, the colours of clear pixels would be dropped.
    Image.fromarray(padded.reshape(-1, width, rows.shape[1])).save(encoded, "WEBP", lossless=True, exact=True)
    return encoded.getvalue()
