"""`.splat`: rows of 32 bytes, with no header."""

from pathlib import Path

import numpy as np

from recon.data import limits
from recon.data.packing import SH_DC, byte_logits
from recon.data.pieces import joined, slices
from recon.data.scene import Points
from recon.data.splats.unpacking import SplatFile, splat_points

ROW = np.dtype([("mean", "<f4", 3), ("scale", "<f4", 3), ("rgba", "u1", 4), ("wxyz", "u1", 4)])


def read_dot_splat(path: Path) -> SplatFile:
    size = path.stat().st_size
    if size % ROW.itemsize:
        raise ValueError(f"its {size:,} bytes are not whole rows of {ROW.itemsize}")
    limits.check_splats(size // ROW.itemsize, size, path)
    rows = np.fromfile(path, ROW)
    wxyz = rows["wxyz"] / np.float32(128) - 1
    # With no header, only the content tells it from any other file of that length.
    sound = (np.abs(np.linalg.norm(wxyz, axis=1) - 1) < 0.1) & (rows["scale"] >= 0).all(1)
    if sound.sum() < 0.9 * len(rows):
        raise ValueError("its rows do not hold rotations and sizes")
    return SplatFile(
        joined((_points(rows[piece], wxyz[piece]) for piece in slices(len(rows))), len(rows), path)
    )


def _points(rows: np.ndarray, wxyz: np.ndarray) -> Points:
    log_scales, sh_dc = np.log(rows["scale"].clip(1e-20)), (rows["rgba"][:, :3] / 255 - 0.5) / SH_DC
    return splat_points(rows["mean"], log_scales, wxyz, byte_logits(rows["rgba"][:, 3]), sh_dc)
