"""Point clouds and meshes as PLY and GLB files, in the input's coordinates."""

import json
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from recon.data.scene import Similarity
from recon.export.files import replacing
from recon.export.splats import FINE_STEP, float32_step

_GL_TYPES = {"float32": 5126, "uint32": 5125}


@dataclass(frozen=True)
class Surface:
    """A mesh, or with no faces a point cloud, in the normalised frame."""

    points: np.ndarray  # (N, 3)
    normals: np.ndarray  # (N, 3), outwards
    colors: np.ndarray  # (N, 3): sRGB in [0, 1]
    faces: np.ndarray | None = None  # (F, 3), anticlockwise seen from outside


def write_ply(surface: Surface, transform: Similarity, path: Path) -> None:
    """Positions are doubles where floats would lose detail."""
    kind, dtype = (
        ("double", "<f8") if float32_step(transform) * transform.scale > FINE_STEP else ("float", "<f4")
    )
    vertices = np.empty(len(surface.points), [("point", dtype, 3), ("normal", "<f4", 3), ("color", "u1", 3)])
    vertices["point"] = transform.to_input(surface.points)
    vertices["normal"] = surface.normals
    vertices["color"] = (255 * surface.colors).round()
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(vertices)}"]
    for type_name, names in [(kind, "x y z"), ("float", "nx ny nz"), ("uchar", "red green blue")]:
        header += [f"property {type_name} {name}" for name in names.split()]
    body = vertices.tobytes()
    if surface.faces is not None:
        header += [f"element face {len(surface.faces)}", "property list uchar int vertex_indices"]
        faces = np.empty(len(surface.faces), [("count", "u1"), ("corners", "<i4", 3)])
        faces["count"], faces["corners"] = 3, surface.faces
        body += faces.tobytes()
    with replacing(path) as partial:
        partial.write_bytes("\n".join([*header, "end_header", ""]).encode("ascii") + body)


def write_glb(surface: Surface, transform: Similarity, path: Path) -> None:
    """An unlit material, since the colours already hold the light.

    Vertices are stored about the scene's centre, which goes into the node's translation and so stays exact.
    """
    points = (surface.points / transform.scale).astype("<f4")
    srgb = surface.colors
    linear = np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)  # as glTF requires
    arrays = [points, surface.normals.astype("<f4"), linear.astype("<f4")]
    primitive = {"attributes": {"POSITION": 0, "NORMAL": 1, "COLOR_0": 2}, "material": 0, "mode": 0}
    if surface.faces is not None:
        arrays.append(surface.faces.astype("<u4").ravel())
        primitive |= {"indices": 3, "mode": 4}
    views, accessors, offset = [], [], 0
    for index, array in enumerate(arrays):
        shape, target = ("VEC3", 34962) if array.ndim == 2 else ("SCALAR", 34963)
        views.append({"buffer": 0, "byteOffset": offset, "byteLength": array.nbytes, "target": target})
        accessors.append(
            {
                "bufferView": index,
                "componentType": _GL_TYPES[array.dtype.name],
                "count": len(array),
                "type": shape,
            }
        )
        offset += array.nbytes
    accessors[0] |= {"min": points.min(0).tolist(), "max": points.max(0).tolist()}
    material = {
        "doubleSided": True,
        "pbrMetallicRoughness": {"metallicFactor": 0},
        "extensions": {"KHR_materials_unlit": {}},
    }
    tree = {
        "asset": {"version": "2.0", "generator": "recon"},
        "extensionsUsed": ["KHR_materials_unlit"],
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0, "translation": transform.centre.tolist()}],
        "meshes": [{"primitives": [primitive]}],
        "materials": [material],
        "accessors": accessors,
        "bufferViews": views,
        "buffers": [{"byteLength": offset}],
    }
    text = json.dumps(tree).encode("ascii")
    text += b" " * (-len(text) % 4)
    with replacing(path) as partial, partial.open("wb") as file:
        file.write(struct.pack("<4sIII4s", b"glTF", 2, 28 + len(text) + offset, len(text), b"JSON") + text)
        file.write(struct.pack("<I4s", offset, b"BIN") + b"".join(array.tobytes() for array in arrays))
