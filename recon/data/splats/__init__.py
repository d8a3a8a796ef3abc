"""Reads Gaussians from any splat file, in the file's own frame with a PLY's axes."""

import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np

from recon.data import limits
from recon.data.ply import read_annotated_points
from recon.data.splats.dot_splat import read_dot_splat
from recon.data.splats.gltf import read_glb
from recon.data.splats.sog import META, read_sog
from recon.data.splats.spz import read_spz
from recon.data.splats.streamed_sog import INDEX, read_streamed_sog
from recon.data.splats.unpacking import SplatFile
from recon.errors import InputError

READERS = {".spz": read_spz, ".splat": read_dot_splat, ".sog": read_sog, ".json": read_sog, ".glb": read_glb}
# zipfile has RuntimeError for a password, and its subclass NotImplementedError for an unknown method.
DAMAGE = ValueError, EOFError, RuntimeError, struct.error, zipfile.BadZipFile, zlib.error


def is_splat_file(path: Path) -> bool:
    """By its name. An unbundled or streamed SOG is named by its folder, or by the JSON file there."""
    if path.is_dir():
        return any((path / name).exists() for name in (META, INDEX)) and not (path / "checkpoints").exists()
    return path.suffix.lower() in (".ply", *READERS)


def read_splats(path: Path) -> SplatFile:
    """Any other suffix is read as PLY, which may hold plain points."""
    path = next((path / name for name in (INDEX, META) if (path / name).is_file()), path)
    suffix = path.suffix.lower()
    if suffix not in READERS:
        return SplatFile(*read_annotated_points(path))
    with limits.reading(path), np.errstate(all="ignore"):
        try:
            return (read_streamed_sog if path.name == INDEX else READERS[suffix])(path)
        except InputError:
            raise
        except DAMAGE as error:
            name = "SOG" if suffix == ".json" else suffix[1:].upper()
            raise InputError(f"{path} cannot be read as {name}: {error}. Export or copy it again.") from error
