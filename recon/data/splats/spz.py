"""Niantic's SPZ: quantised columns, in one gzip stream or, from version 4, a zstd stream each."""

import gzip
import io
import logging
import struct
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from recon.data import limits
from recon.data.packing import HARMONICS, bit_fields, byte_logits, whole_quaternions
from recon.data.pieces import joined, slices
from recon.data.scene import Points
from recon.data.splats.unpacking import SplatFile, splat_points

MAGIC, HEADER = b"NGSP", struct.Struct("<4sIIBBBB")
ANTIALIASED, HAS_EXTENSIONS = 1, 2
AXES_EXTENSION = 0xADBE0003
RIGHT_UP_BACK = 4  # the axes of a file that names none
COLOR_SCALE = 0.15
# The axes in which each harmonic is odd, so that mirroring one of them negates it.
ODD_IN = ("y", "z", "x", "xy", "yz", "", "xz", "", "y", "xyz", "y", "z", "x", "z", "x")

log = logging.getLogger(__name__)


class _Header(NamedTuple):
    magic: bytes
    version: int
    splats: int
    degree: int
    fractional_bits: int
    flags: int
    streams: int

    def row_sizes(self) -> tuple[int, ...]:
        """Of a position, an opacity, a colour, scales, a rotation and harmonics."""
        return (
            6 if self.version == 1 else 9,
            1,
            3,
            3,
            3 if self.version < 3 else 4,
            3 * HARMONICS[self.degree],
        )

    def column_sizes(self) -> list[int]:
        return [self.splats * size for size in self.row_sizes()]


def mirror_signs(axes: int = RIGHT_UP_BACK) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The signs of positions, of wxyz and of harmonics, between SPZ's numbered axes and a PLY's."""
    right, up, front = (2 * ((axes - 1) >> bit & 1) - 1 for bit in range(3))
    signs = np.array([right, -up, front], np.float32)
    harmonics = [signs[["xyz".index(axis) for axis in odd]].prod() for odd in ODD_IN]
    return signs, np.array([1, *(signs * signs.prod())], np.float32), np.array(harmonics, np.float32)


def read_spz(path: Path) -> SplatFile:
    with path.open("rb") as file:
        start = file.read(4)
        file.seek(0)
        if start != MAGIC and not start.startswith(b"\x1f\x8b"):
            raise ValueError("it starts with neither NGSP nor gzip's mark")
        header, columns, extensions = (_read_zstd if start == MAGIC else _read_gzip)(file, path)
    axes = _axes(extensions) if header.flags & HAS_EXTENSIONS else RIGHT_UP_BACK
    if header.degree > 3:
        log.warning("%s has harmonics of degree %d. Those past 3 are left out.", path, header.degree)
    pieces = (_points(columns, rows, header, axes) for rows in slices(header.splats))
    return SplatFile(joined(pieces, header.splats, path), bool(header.flags & ANTIALIASED))


def _points(columns: list[bytes], rows: slice, header: _Header, axes: int) -> Points:
    places, opacities, colors, scales, rotations, harmonics = (
        np.frombuffer(column, np.uint8)[rows.start * size : rows.stop * size]
        for column, size in zip(columns, header.row_sizes(), strict=True)
    )
    position_signs, rotation_signs, harmonic_signs = mirror_signs(axes)
    rest = harmonics.reshape(len(opacities), HARMONICS[header.degree], 3)[:, :15].transpose(0, 2, 1)
    return splat_points(
        _positions(places, header) * position_signs,
        scales.reshape(-1, 3) / 16 - 10,
        np.roll(_xyzw(rotations, header.version), 1, axis=1) * rotation_signs,
        byte_logits(opacities),
        (colors.reshape(-1, 3) / 255 - 0.5) / COLOR_SCALE,
        (rest / np.float32(128) - 1) * harmonic_signs[: rest.shape[2]],
    )


def _exactly(stream: IO[bytes] | io.BufferedIOBase, size: int) -> bytes:
    data = stream.read(size)
    if len(data) < size:
        raise ValueError("it is cut short")
    return data


def _header(data: bytes, path: Path) -> _Header:
    header = _Header(*HEADER.unpack(data))
    if header.magic != MAGIC:
        raise ValueError("its header does not start with NGSP")
    if not 1 <= header.version <= 4:
        raise ValueError(f"it has version {header.version}, and recon knows 1 to 4")
    if header.degree >= len(HARMONICS):
        raise ValueError(f"it declares harmonics of degree {header.degree}")
    limits.check_splats(header.splats, path.stat().st_size, path)
    return header


def _read_gzip(file: IO[bytes], path: Path) -> tuple[_Header, list[bytes], bytes]:
    with gzip.GzipFile(fileobj=file) as stream:
        header = _header(_exactly(stream, HEADER.size), path)
        columns = [_exactly(stream, size) for size in header.column_sizes()]
        extensions = stream.read(limits.MAX_HEADER_BYTES)  # reaching the end checks the checksum
    if len(extensions) == limits.MAX_HEADER_BYTES or (extensions and not header.flags & HAS_EXTENSIONS):
        raise ValueError("it holds more than its header declares")
    return header, columns, extensions


def _read_zstd(file: IO[bytes], path: Path) -> tuple[_Header, list[bytes], bytes]:
    header = _header(_exactly(file, HEADER.size), path)
    (table_start,) = struct.unpack("<I12x", _exactly(file, 16))
    if not 32 <= table_start <= limits.MAX_HEADER_BYTES:
        raise ValueError("its table of streams is out of place")
    extensions = _exactly(file, table_start - 32)
    table = list(struct.iter_unpack("<QQ", _exactly(file, 16 * header.streams)))
    if [size for _, size in table] != [size for size in header.column_sizes() if size]:
        raise ValueError(f"its streams do not hold the {header.splats:,} Gaussians that it declares")
    if file.tell() + sum(packed for packed, _ in table) > path.stat().st_size:
        raise ValueError("it is cut short")
    columns = [_unpacked(file.read(packed), size) for packed, size in table]
    return header, columns + [b""] * (6 - len(columns)), extensions


def _unpacked(packed: bytes, size: int) -> bytes:
    import zstandard  # late: it is large, and training can do without it

    try:
        with zstandard.ZstdDecompressor().stream_reader(packed) as stream:
            column = _exactly(stream, size)
            if stream.read(1):
                raise ValueError("it holds more than its header declares")
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from error
    return column


def _axes(extensions: bytes) -> int:
    """From records of a type, a length and a payload."""
    stream = io.BytesIO(extensions)
    while stream.tell() < len(extensions):
        kind, size = struct.unpack("<II", _exactly(stream, 8))
        payload = _exactly(stream, size)
        if kind == AXES_EXTENSION and (axes := int.from_bytes(payload[:4], "little")):
            if axes > 8:
                raise ValueError(
                    f"it is in coordinate system {axes}, and recon knows only those with y vertical"
                )
            return axes
    return RIGHT_UP_BACK


def _positions(data: np.ndarray, header: _Header) -> np.ndarray:
    if header.version == 1:
        return data.view("<f2").reshape(-1, 3).astype(np.float64)
    words = np.pad(data.reshape(-1, 3), [(0, 0), (1, 0)]).view("<i4")  # the top 24 bits, to keep the sign
    return words.reshape(-1, 3) / 2.0 ** (8 + header.fractional_bits)


def _xyzw(data: np.ndarray, version: int) -> np.ndarray:
    if version < 3:
        xyz = data.reshape(-1, 3) / 127.5 - 1
        return np.column_stack([xyz, np.sqrt((1 - np.square(xyz).sum(1)).clip(0))])
    fields = bit_fields(data.view("<u4"), 2, 1, 9, 1, 9, 1, 9)
    return whole_quaternions(fields[:, 0], (1 - 2 * fields[:, 1::2]) * fields[:, 2::2] / 511)
