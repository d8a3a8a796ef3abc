"""The PLY of Inria's reduced 3DGS: an element for each degree of harmonics, perhaps with codebooks."""

import numpy as np

from recon.data.compressed_ply import Columns
from recon.data.packing import HARMONICS

GROUPS = [f"vertex_{degree}" for degree in range(4)]
CODEBOOKS = "codebook_centers"
CODEBOOK_OF = {"f_dc": "features_dc", "scale": "scaling", "rot": "rotation_im", "rot_0": "rotation_re"}


def joined(groups: list[Columns], codebooks: Columns) -> Columns:
    """The columns of a plain splat PLY. Raises `ValueError` for a file that lacks a part."""
    try:
        parts = [_decoded(group, HARMONICS[degree], codebooks) for degree, group in enumerate(groups)]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    except LookupError as error:
        raise ValueError(f"its groups of vertices and its codebooks do not agree ({error})") from error


def _decoded(group: Columns, harmonics: int, codebooks: Columns) -> Columns:
    def values(name: str, codebook: str) -> np.ndarray:
        column = _floats(group[name])
        return _floats(codebooks[codebook])[column] if column.dtype == np.uint8 else column

    columns = {
        name: values(name, CODEBOOK_OF.get(name) or CODEBOOK_OF.get(name.rpartition("_")[0], name))
        for name in group
        if not name.startswith("f_rest_")
    }
    zeros = np.zeros(len(group["x"]), np.float32)
    for channel, band in np.ndindex(3, 15):
        stored = f"f_rest_{channel * harmonics + band}", f"features_rest_{band}"
        columns[f"f_rest_{channel * 15 + band}"] = values(*stored) if band < harmonics else zeros
    return columns


def _floats(column: np.ndarray) -> np.ndarray:
    """PLY has no half floats, so they are declared as shorts."""
    return column.view(np.float16).astype(np.float32) if column.dtype == np.int16 else column
