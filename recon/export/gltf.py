"""Gaussians as binary glTF with KHR_gaussian_splatting. A viewer without the extension shows points."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from recon.data.packing import HARMONICS, SH_DC
from recon.data.pieces import slices
from recon.data.place import place_entry, place_of
from recon.data.scene import Similarity
from recon.data.splats import gltf
from recon.data.splats.spz import mirror_signs
from recon.errors import InputError
from recon.export.files import replacing
from recon.export.splats import FINE_STEP, SplatArrays, float32_step, input_bounds, warn_if_antialiased
from recon.points.field import PointField

POINTS, ARRAY_BUFFER = 0, 34962
MOST_BYTES = 2**32 - 1
POSITION_SIGNS, ROTATION_SIGNS, HARMONIC_SIGNS = mirror_signs(gltf.LEFT_UP_FRONT)


def write_splat_glb(
    field: PointField, transform: Similarity, path: Path, up: np.ndarray | None = None, degree: int = 3
) -> None:
    """Far from the origin, the scene's centre goes into the node's translation, and so stays exact."""
    warn_if_antialiased(field, path)
    count, shift = (
        field.primitives,
        transform.centre * (float32_step(transform) * transform.scale > FINE_STEP),
    )
    first = _attributes(SplatArrays.of(field, transform, slice(1)), shift, degree)
    document = _document(first, count, np.sort(_positions(input_bounds(field, transform), shift), axis=0))
    document["nodes"][0] |= {"translation": (shift * POSITION_SIGNS).tolist()} if shift.any() else {}
    document["asset"]["extras"] = _extras(field, transform, up)
    text = json.dumps(document).encode()
    text += b" " * (-len(text) % 4)
    start, size = gltf.HEADER.size + 2 * gltf.CHUNK.size + len(text), document["buffers"][0]["byteLength"]
    if start + size > MOST_BYTES:
        raise InputError(
            f"{path}: {count:,} Gaussians pass the 4 GiB that a GLB can hold. Export a .sog or a "
            "lod-meta.json, or keep less with --bounds."
        )
    with replacing(path) as partial, partial.open("wb") as file:
        file.write(gltf.HEADER.pack(gltf.MAGIC, 2, start + size))
        file.write(
            gltf.CHUNK.pack(len(text), gltf.JSON_CHUNK) + text + gltf.CHUNK.pack(size, gltf.BINARY_CHUNK)
        )
        for rows in slices(count):
            attributes = _attributes(SplatArrays.of(field, transform, rows), shift, degree)
            for values, view in zip(attributes.values(), document["bufferViews"], strict=True):
                file.seek(start + view["byteOffset"] + rows.start * values[0].nbytes)
                file.write(values.tobytes())


def _positions(means: np.ndarray, shift: np.ndarray) -> np.ndarray:
    return ((means - shift) * POSITION_SIGNS).astype("<f4")


def _attributes(splats: SplatArrays, shift: np.ndarray, degree: int) -> dict[str, np.ndarray]:
    opacities, srgb = expit(splats.opacity_logits), (0.5 + SH_DC * splats.sh_dc).clip(0, 1)
    linear = np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)
    floats = {
        gltf.ROTATION: np.roll(splats.quaternions * ROTATION_SIGNS, -1, axis=1),
        gltf.SCALE: np.exp(splats.log_scales),
        gltf.OPACITY: opacities,
        gltf.SH_DC: splats.sh_dc,
        **{gltf.SH_REST[n]: splats.sh_rest[..., n] * HARMONIC_SIGNS[n] for n in range(HARMONICS[degree])},
    }
    return {
        "POSITION": _positions(splats.means, shift),
        "COLOR_0": (65535 * np.hstack([linear, opacities])).round().astype("<u2"),
        **{name: values.astype("<f4") for name, values in floats.items()},
    }


def _document(row: dict[str, np.ndarray], count: int, bounds: np.ndarray) -> dict[str, Any]:
    """For `count` Gaussians like the one in `row`, with one attribute after another."""
    codes = {np.dtype(dtype): code for code, dtype in gltf.COMPONENTS.items()}
    accessors: list[dict[str, Any]] = []
    views, offset = [], 0
    for number, values in enumerate(row.values()):
        kind = {"componentType": codes[values.dtype], "type": gltf.SHAPES[values.shape[1]]}
        kind |= {} if values.dtype.kind == "f" else {"normalized": True}
        accessors.append({"bufferView": number, "count": count, **kind})
        size = count * values.nbytes
        views.append({"buffer": 0, "byteOffset": offset, "byteLength": size, "target": ARRAY_BUFFER})
        offset += size
    accessors[0]["min"], accessors[0]["max"] = bounds.tolist()
    primitive = {
        "mode": POINTS,
        "attributes": {name: number for number, name in enumerate(row)},
        "extensions": {gltf.EXTENSION: {"kernel": gltf.KERNEL, "colorSpace": gltf.COLOR_SPACE}},
    }
    return {
        "asset": {"version": "2.0", "generator": "recon"},
        "extensionsUsed": [gltf.EXTENSION],
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [primitive]}],
        "accessors": accessors,
        "bufferViews": views,
        "buffers": [{"byteLength": offset}],
    }


def _extras(field: PointField, transform: Similarity, up: np.ndarray | None) -> dict[str, Any]:
    own = {"antialiased": field.antialiased, "up": None if up is None else (up * POSITION_SIGNS).tolist()}
    place = place_of(transform)
    return {"recon": own, **place_entry(place and place.after(np.diag(POSITION_SIGNS)))}
