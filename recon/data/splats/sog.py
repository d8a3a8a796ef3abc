"""PlayCanvas's SOG: WebP images with a pixel a Gaussian, and a meta.json, in a zip file or a folder.

Version 1 spreads its bytes between a least and a greatest value, and later ones look them up in codebooks.
Version 3 has other codes for rotations and opacities, and a longer palette.
"""

import io
import warnings
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field, FiniteFloat
from scipy.spatial.transform import Rotation

from recon.data import limits
from recon.data.packing import HARMONICS, byte_logits, whole_quaternions
from recon.data.pieces import joined, slices
from recon.data.place import read_place
from recon.data.ply import unit_vector
from recon.data.scene import Points
from recon.data.splats.unpacking import SplatFile, parsed, splat_points

META = "meta.json"
PALETTE_ROW = 64  # entries in a row of the harmonics' palette
MOST_PALETTE = 2**18
FIRST_TAG = 252  # a rotation's alpha is this plus the number of its largest component

Load = Callable[[str, int], bytes]  # from a file's name and the most bytes that it may have


class _Part(BaseModel):
    files: list[str] = Field(min_length=1)
    shape: list[Annotated[int, Field(ge=0)]] = []
    mins: FiniteFloat | list[FiniteFloat] | None = None
    maxs: FiniteFloat | list[FiniteFloat] | None = None
    codebook: list[FiniteFloat | None] | None = Field(None, max_length=256)

    def spread(self, shares: np.ndarray) -> np.ndarray:
        if self.mins is None or self.maxs is None:
            raise ValueError(f"{META} gives no range for {self.files[0]!r}")
        return np.add(self.mins, shares * np.subtract(self.maxs, self.mins))

    def values(self, codes: np.ndarray) -> np.ndarray:
        if self.codebook is None:
            return self.spread(codes / np.float32(255))
        if codes.max(initial=0) >= len(self.codebook):
            raise ValueError(f"the codebook of {self.files[0]!r} is too short")
        return np.array(self.codebook, np.float32)[codes]


class _TwoImages(_Part):
    files: list[str] = Field(min_length=2)


class _Asset(BaseModel):
    """recon's own additions."""

    up: list[FiniteFloat] = []
    georeference: Any = None


class About(BaseModel):
    """What a SOG, or the index of a streamed one, says of the whole scene."""

    model: str = "default"
    asset: _Asset = _Asset()

    def file_of(self, points: Points) -> SplatFile:
        up, place = unit_vector(self.asset.up), read_place(self.asset.georeference)
        return SplatFile(points, self.model == "antialiased", up, place=place)


class _Meta(About):
    version: Literal[1, 2, 3] = 1
    count: int | None = Field(None, ge=0)
    means: _TwoImages
    scales: _Part
    quats: _Part
    sh0: _Part
    shN: _TwoImages | None = None


def read_sog(path: Path) -> SplatFile:
    """`path` is the bundle, or the meta.json of a folder."""
    about, count, pieces = sog_pieces(path)
    return about.file_of(joined(pieces, count, path))


def sog_pieces(path: Path) -> tuple[About, int, Iterator[Points]]:
    """With the number of Gaussians in them."""
    if path.suffix.lower() == ".json":
        return _decode(partial(_load_file, path.parent), path.name, path)
    with zipfile.ZipFile(path) as archive:
        # A folder that was zipped by hand has the folder's name in front.
        metas = [name for name in map(PurePosixPath, archive.namelist()) if name.name == META]
        if not metas:
            raise ValueError(f"it holds no {META}")
        return _decode(partial(_load_member, archive, metas[0].parent), META, path)


def _load_file(folder: Path, name: str, most: int) -> bytes:
    if Path(name).name != name:
        raise ValueError(f"{name!r} is not the name of a file in its folder")
    with limits.reading(path := folder / name):
        limits.check_count(path.stat().st_size, most, "bytes", path)
        return path.read_bytes()


def _load_member(archive: zipfile.ZipFile, folder: PurePosixPath, name: str, most: int) -> bytes:
    try:
        member = archive.getinfo(str(folder / name))
    except KeyError:
        raise ValueError(f"it lacks {name!r}") from None
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name!r} is neither stored nor deflated")
    limits.check_count(member.file_size, most, f"bytes for {name!r}", archive.filename)
    with archive.open(member) as file:
        return file.read(most)


def _pixels(data: bytes, name: str, most: int) -> np.ndarray:
    """(H, W, 4) bytes."""
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(io.BytesIO(data), formats=["WEBP", "PNG"]) as image,
        ):
            if image.width * image.height <= most:
                return np.asarray(image.convert("RGBA"))
    except Image.DecompressionBombError:
        pass
    except (OSError, SyntaxError):
        raise ValueError(f"{name!r} is damaged or not a WebP image") from None
    raise ValueError(f"{name!r} is far larger than the Gaussians that {META} declares")


def _decode(load: Load, meta_name: str, path: Path) -> tuple[About, int, Iterator[Points]]:
    meta = parsed(_Meta, load(meta_name, limits.MAX_HEADER_BYTES), META)
    count = next(iter(meta.means.shape), None) if meta.count is None else meta.count
    if count is None:
        raise ValueError(f"{META} gives no count")
    limits.check_count(count, limits.MAX_SPLATS, "Gaussians", path)
    most = 4 * count + 2**16  # pixels in an image, with any writer's padding
    names = [*meta.means.files[:2], *(part.files[0] for part in (meta.scales, meta.quats, meta.sh0))]
    files = {name: load(name, 5 * most) for name in names + (meta.shN.files[1:2] if meta.shN else [])}
    limits.check_splats(count, sum(map(len, files.values())), path)

    def rows(name: str) -> np.ndarray:
        found = _pixels(files[name], name, most).reshape(-1, 4)[:count]
        if len(found) < count:
            raise ValueError(f"{name!r} has fewer pixels than the {count:,} Gaussians that {META} declares")
        return found

    images, palette = list(map(rows, names)), np.zeros((1, 3, 0), np.float32)
    labels = np.zeros(count, np.uint32)
    if meta.shN:
        name, most_entries = meta.shN.files[0], MOST_PALETTE * HARMONICS[-1]
        palette = _palette(meta.shN, _pixels(load(name, 5 * most_entries), name, most_entries))
        labels = rows(meta.shN.files[1]).view("<u4")[:, 0] % 2 ** (24 if meta.version == 3 else 16)
        if labels.max(initial=0) >= len(palette):
            raise ValueError(f"{meta.shN.files[1]!r} points past the end of the palette")
    pieces = (_points(meta, [each[part] for each in images], palette[labels[part]]) for part in slices(count))
    return meta, count, pieces


def _points(meta: _Meta, pixels: list[np.ndarray], sh_rest: np.ndarray) -> Points:
    low, high, scales, rotations, colors = pixels
    squeezed = meta.means.spread((low[:, :3] + 256.0 * high[:, :3]) / 65535)
    base = meta.sh0.values(colors if meta.version == 1 else colors[:, :3])
    opacities = 255 * (colors[:, 3] / 204) ** 2 if meta.version == 3 else colors[:, 3]
    return splat_points(
        np.sign(squeezed) * np.expm1(np.abs(squeezed)),
        meta.scales.values(scales[:, :3]),
        _wxyz(rotations, meta),
        base[:, 3] if meta.version == 1 else byte_logits(opacities),
        base[:, :3],
        sh_rest,
    )


def _wxyz(pixels: np.ndarray, meta: _Meta) -> np.ndarray:
    if meta.version == 3:  # the axis, as long as the angle is in half turns
        return np.roll(Rotation.from_rotvec((pixels[:, :3] - 128.0) * np.pi / 127).as_quat(), 1, axis=1)
    if (pixels[:, 3] < FIRST_TAG).any():
        raise ValueError(f"{meta.quats.files[0]!r} does not hold the smallest three components of rotations")
    return whole_quaternions(pixels[:, 3] - FIRST_TAG, pixels[:, :3] / 127.5 - 1)


def _palette(part: _Part, pixels: np.ndarray) -> np.ndarray:
    """(entries, 3, harmonics)."""
    harmonics, left_over = divmod(pixels.shape[1], PALETTE_ROW)
    if left_over or harmonics not in HARMONICS[1:]:
        raise ValueError(f"the palette {part.files[0]!r} cannot be {pixels.shape[1]} pixels wide")
    return (
        part.values(pixels[..., :3]).reshape(-1, harmonics, 3)[:, :15].transpose(0, 2, 1).astype(np.float32)
    )
