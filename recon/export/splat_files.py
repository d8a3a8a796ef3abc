"""Splat files as `Gaussians`, in the file's own coordinates."""

import logging
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from recon.data.ply import unit_vector
from recon.data.scene import Similarity
from recon.data.splats import is_splat_file, read_splats
from recon.data.splats.streamed_sog import INDEX
from recon.data.splats.unpacking import SplatFile
from recon.errors import InputError
from recon.export.files import refuse_folder
from recon.export.gltf import write_splat_glb
from recon.export.importance import Importance
from recon.export.sog import encode_sog, write_sog
from recon.export.splats import write_dot_splat, write_splat_ply, write_spz
from recon.export.streamed_sog import write_streamed_sog
from recon.points import Gaussians, PointField
from recon.points.gaussians import float32_holds

SUFFIXES = (".ply", ".spz", ".sog", ".splat", ".glb")

log = logging.getLogger(__name__)


def load_splats(path: str | Path, device: str | torch.device = "cpu") -> Gaussians:
    """Reads any splat file. The tensors are float32, or float64 if the positions need it."""
    file = read_gaussian_file(Path(path).expanduser())
    tensors = {"means": file.points.positions, **(file.points.splat or {})}
    dtype = torch.float32 if float32_holds(tensors["means"], tensors["log_scales"]) else torch.float64
    return Gaussians.from_tensors(
        {name: tensor.to(device, dtype).contiguous() for name, tensor in tensors.items()},
        antialiased=file.antialiased,
        up=None if file.up is None else tuple(file.up.tolist()),
    )


def save_splats(gaussians: Gaussians, path: str | Path) -> None:
    """Writes the format of the suffix. A file at `path` is replaced, but only by a complete one."""
    path = Path(path).expanduser()
    refuse_folder(path)
    if (suffix := path.suffix.lower()) not in SUFFIXES and path.name != INDEX:
        raise InputError(f"{path} must end in {' or '.join(SUFFIXES)}, or be named {INDEX}.")
    gaussians = gaussians.map(lambda tensor: tensor.detach().cpu())
    _refuse_unreadable(gaussians, path)
    up = None if gaussians.up is None else unit_vector(gaussians.up)
    is_far_out = not float32_holds(gaussians.means, gaussians.log_scales)
    if is_far_out and suffix in (".spz", ".splat"):
        raise InputError(
            f"{path}: the Gaussians are too far from the origin for this format, which would round their "
            "positions. Save a .ply or a .sog, or move them to the origin with `transformed`."
        )
    gaussians = gaussians.to(torch.float64 if is_far_out else torch.float32)
    field, frame = PointField(gaussians, antialiased=gaussians.antialiased), Similarity()
    if suffix in (".spz", ".sog", ".json") or (
        suffix == ".glb" and is_far_out
    ):  # they need the scene's frame
        frame = framing_transform(gaussians.means.double().numpy())
        field = PointField(_normalised(gaussians, frame), antialiased=gaussians.antialiased)
    match suffix:
        case ".ply":
            write_splat_ply(field, frame, path, up, exact=True)
            if is_far_out:
                log.warning("%s has its positions as doubles, which not every viewer reads.", path)
        case ".splat":
            write_dot_splat(field, frame, path)
        case ".spz":
            write_spz(field, frame, path)
        case ".sog":
            write_sog(encode_sog(field, frame, Importance.without_views(field.gaussians), up), frame, path)
        case ".glb":
            write_splat_glb(field, frame, path, up)
        case ".json":
            write_streamed_sog(field, frame, Importance.without_views(field.gaussians), up, path)


def _refuse_unreadable(gaussians: Gaussians, path: Path) -> None:
    if len(gaussians) == 0:
        raise InputError(f"There are no Gaussians to write to {path}. Check what selected them.")
    for name, tensor in gaussians.tensors().items():
        if not torch.stack(tensor.aminmax()).isfinite().all():
            raise InputError(f"Cannot write {path}: {name} holds NaN or infinity. Leave those Gaussians out.")


def _normalised(gaussians: Gaussians, frame: Similarity) -> Gaussians:
    return replace(
        gaussians.to(torch.float32),
        means=frame.to_normalised(gaussians.means),
        log_scales=gaussians.log_scales.float() + math.log(frame.scale),
    )


def read_gaussian_file(path: Path) -> SplatFile:
    """Refuses a file of plain points."""
    if path.is_dir() and not is_splat_file(path):
        raise InputError(f"{path} is a folder. Give a splat file, such as a run's splats.ply.")
    file = read_splats(path)
    if file.points.splat is None or len(file.points) == 0:
        raise InputError(
            f"{path} holds no Gaussians. Give a splat file. A PLY of them has scale_0, rot_0 and opacity, "
            "and colours as f_dc_0 or red."
        )
    return file


def framing_transform(positions: np.ndarray) -> Similarity:
    """A frame in which a camera at distance 1 sees an object whole, or the dense middle of a larger scene."""
    low, high = np.percentile(positions, [10, 90], axis=0)
    centre = (low + high) / 2
    half, most = np.percentile(np.linalg.norm(positions - centre, axis=1), [50, 98])
    if most > 4 * half:
        centre = np.median(positions, axis=0)
        most = np.median(np.linalg.norm(positions - centre, axis=1))
    return Similarity(centre, math.sin(math.radians(19)) / most if most > 0 else 1.0)
