"""Binary glTF with KHR_gaussian_splatting: points whose attributes make them Gaussians."""

import struct
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Literal, TypeVar

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt

from recon.data import limits
from recon.data.packing import HARMONICS, byte_logits
from recon.data.pieces import joined, slices
from recon.data.place import KEY, read_place
from recon.data.ply import unit_vector
from recon.data.scene import Points
from recon.data.splats.spz import mirror_signs
from recon.data.splats.unpacking import SplatFile, parsed, splat_points
from recon.errors import InputError

EXTENSION = "KHR_gaussian_splatting"
MAGIC, HEADER, CHUNK = b"glTF", struct.Struct("<4sII"), struct.Struct("<I4s")
JSON_CHUNK, BINARY_CHUNK = b"JSON", b"BIN\0"
LEFT_UP_FRONT = 7  # glTF's axes, as SPZ numbers them
KERNEL, COLOR_SPACE = "ellipse", "srgb_rec709_display"
COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5126: "<f4"}
SHAPES = {1: "SCALAR", 3: "VEC3", 4: "VEC4"}
ROTATION, SCALE, OPACITY = (f"{EXTENSION}:{name}" for name in ("ROTATION", "SCALE", "OPACITY"))
SH_DC, *SH_REST = (f"{EXTENSION}:SH_DEGREE_{d}_COEF_{n}" for d in range(4) for n in range(2 * d + 1))

T = TypeVar("T")


class _Primitive(BaseModel):
    attributes: dict[str, NonNegativeInt]
    indices: int | None = None
    extensions: dict[str, dict[str, Any]] = {}


class _Mesh(BaseModel):
    primitives: list[_Primitive]


class _Node(BaseModel):
    mesh: NonNegativeInt | None = None
    children: list[NonNegativeInt] = []
    translation: tuple[FiniteFloat, FiniteFloat, FiniteFloat] = (0, 0, 0)
    rotation: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat] = (0, 0, 0, 1)
    scale: tuple[FiniteFloat, FiniteFloat, FiniteFloat] = (1, 1, 1)
    matrix: list[FiniteFloat] = Field(np.eye(4).ravel().tolist(), min_length=16, max_length=16)

    def only_shifts(self) -> bool:
        rest = [*self.rotation[:3], *np.subtract(self.scale, 1), *(self.matrix[:12] - np.eye(3, 4).ravel())]
        return np.allclose(rest, 0, atol=1e-6)


class _Scene(BaseModel):
    nodes: list[NonNegativeInt] = []


class _Accessor(BaseModel):
    bufferView: NonNegativeInt | None = None
    byteOffset: NonNegativeInt = 0
    componentType: int
    normalized: bool = False
    count: NonNegativeInt
    type: str
    sparse: Any = None


class _View(BaseModel):
    buffer: Literal[0]
    byteOffset: NonNegativeInt = 0
    byteLength: NonNegativeInt
    byteStride: int | None = Field(None, ge=4, le=252)


class _Extras(BaseModel):
    """recon's own."""

    antialiased: bool = False
    up: tuple[FiniteFloat, FiniteFloat, FiniteFloat] | None = None


class _Asset(BaseModel):
    extras: Any = None


class _Document(BaseModel):
    asset: _Asset
    scene: NonNegativeInt = 0
    scenes: list[_Scene] = [_Scene()]
    nodes: list[_Node] = []
    meshes: list[_Mesh] = []
    accessors: list[_Accessor] = []
    bufferViews: list[_View] = []


def read_glb(path: Path) -> SplatFile:
    """The Gaussians of its default scene."""
    with path.open("rb") as file:
        magic, version, size = HEADER.unpack(file.read(HEADER.size))
        if (magic, version) != (MAGIC, 2):
            raise ValueError("it does not start as binary glTF 2 does")
        if size > path.stat().st_size:
            raise ValueError("it is cut short")
        length, _ = CHUNK.unpack(file.read(CHUNK.size))
        limits.check_count(length, min(size, limits.MAX_JSON_BYTES), "bytes of JSON", path)
        document = parsed(_Document, file.read(length), "its JSON")
        if not (clouds := list(_clouds(document, path))):
            raise InputError(f"{path} holds no Gaussians. Give a splat file: a GLB of them has {EXTENSION}.")
        attribute = partial(_attribute, file, file.tell() + CHUNK.size, size, document)
        counts = [_accessor(document, cloud, "POSITION").count for cloud, _ in clouds]
        limits.check_count(sum(counts), min(size, limits.MAX_SPLATS), "Gaussians", path)
        limits.check_splat_memory(sum(counts), 0, path)
        pieces = (
            _points(cloud, shift, partial(attribute, cloud, rows))
            for (cloud, shift), count in zip(clouds, counts, strict=True)
            for rows in slices(count)
        )
        points = joined(pieces, sum(counts), path)
    extras = document.asset.extras if isinstance(document.asset.extras, dict) else {}
    own, signs = _Extras.model_validate(extras.get("recon", {})), mirror_signs(LEFT_UP_FRONT)[0]
    place = read_place(extras.get(KEY))
    up = unit_vector((signs * np.array(own.up)).tolist()) if own.up else None
    return SplatFile(points, own.antialiased, up, place=place and place.after(np.diag(signs)))


def _listed(items: list[T], index: int, kind: str) -> T:
    if index >= len(items):
        raise ValueError(f"it has no {kind} {index}")
    return items[index]


def _clouds(document: _Document, path: Path) -> Iterator[tuple[_Primitive, np.ndarray]]:
    """Each primitive of Gaussians, and how far its nodes shift it."""
    pending = [
        (index, np.zeros(3), True) for index in _listed(document.scenes, document.scene, "scene").nodes
    ]
    seen = set()
    for index, shift, only_shifted in pending:
        if index in seen:
            raise ValueError(f"its node {index} has two parents")
        seen.add(index)
        node = _listed(document.nodes, index, "node")
        shift, only_shifted = (
            shift + node.translation + node.matrix[12:15],
            only_shifted and node.only_shifts(),
        )
        pending += [(child, shift, only_shifted) for child in node.children]
        for primitive in [] if node.mesh is None else _listed(document.meshes, node.mesh, "mesh").primitives:
            if (options := primitive.extensions.get(EXTENSION)) is None:
                continue
            faults = {
                "a node that turns or scales them": not only_shifted,
                f"the kernel {options.get('kernel')}": options.get("kernel") != KERNEL,
                f"the colour space {options.get('colorSpace')}": options.get("colorSpace") != COLOR_SPACE,
                "compression": bool(options.get("extensions")),
                "indices": primitive.indices is not None,
            }
            if fault := next((fault for fault, has in faults.items() if has), None):
                raise InputError(
                    f"{path} has Gaussians with {fault}, which recon does not read. Export a PLY from the "
                    "program that made it."
                )
            yield primitive, shift


def _accessor(document: _Document, cloud: _Primitive, name: str) -> _Accessor:
    if name not in cloud.attributes:
        raise ValueError(f"its Gaussians lack {name}")
    return _listed(document.accessors, cloud.attributes[name], "accessor")


def _attribute(
    file: BinaryIO, start: int, end: int, document: _Document, cloud: _Primitive, rows: slice, name: str
) -> np.ndarray:
    """(rows, width) float32, from the binary chunk between these bytes of the file."""
    accessor, width = _accessor(document, cloud, name), {ROTATION: 4, OPACITY: 1}.get(name, 3)
    if accessor.type != SHAPES[width] or accessor.componentType not in COMPONENTS:
        raise ValueError(f"{name} has a type that it cannot have")
    if accessor.bufferView is None or accessor.sparse:
        raise ValueError(f"{name} is sparse or has no data")
    view = _listed(document.bufferViews, accessor.bufferView, "buffer view")
    dtype, count = np.dtype(COMPONENTS[accessor.componentType]), rows.stop - rows.start
    stride = view.byteStride or width * dtype.itemsize
    first, size = accessor.byteOffset + rows.start * stride, (count - 1) * stride + width * dtype.itemsize
    if rows.stop > accessor.count or first + size > min(view.byteLength, end - start - view.byteOffset):
        raise ValueError(f"{name} ends before the last Gaussian")
    file.seek(start + view.byteOffset + first)
    values = np.ndarray((count, width), dtype, file.read(max(size, 0)), strides=(stride, dtype.itemsize))
    if accessor.normalized and dtype.kind != "f":
        return (values / np.float32(np.iinfo(dtype).max)).clip(-1)
    return values.astype(np.float32)


def _points(cloud: _Primitive, shift: np.ndarray, attribute: partial[np.ndarray]) -> Points:
    position_signs, rotation_signs, harmonic_signs = mirror_signs(LEFT_UP_FRONT)
    bands = max(count for count in HARMONICS[:4] if set(SH_REST[:count]) <= cloud.attributes.keys())
    return splat_points(
        (attribute("POSITION") + shift) * position_signs,
        np.log(attribute(SCALE).clip(1e-20)),
        np.roll(attribute(ROTATION), 1, axis=1) * rotation_signs,
        byte_logits(255.0 * attribute(OPACITY)[:, 0]),
        attribute(SH_DC),
        np.stack(list(map(attribute, SH_REST[:bands])), 2) * harmonic_signs[:bands] if bands else None,
    )
