"""PlayCanvas's compressed PLY: four words a Gaussian, within ranges that each run of 256 shares."""

import numpy as np

from recon.data.packing import SH_DC, bit_fields, byte_logits, whole_quaternions

CHUNK = 256
WORDS = ("packed_position", "packed_scale", "packed_rotation", "packed_color")
RANGES = [f"{end}_{kind}{axis}" for end in ("min", "max") for kind in ("", "scale_") for axis in "xyz"]

Columns = dict[str, np.ndarray]


def decompressed(vertices: Columns, chunks: Columns, harmonics: Columns, first: int) -> Columns:
    """The columns of a plain splat PLY, for rows from the `first`. Raises `ValueError` if a part lacks."""
    colored = [f"{end}_{channel}" for end in ("min", "max") for channel in "rgb"] if "min_r" in chunks else []
    missing = [name for name in WORDS if name not in vertices or vertices[name].dtype != np.uint32]
    if missing := missing + [name for name in RANGES + colored if name not in chunks]:
        raise ValueError(f"it is compressed but lacks {missing[0]}")
    count = len(vertices[WORDS[0]])
    owners = np.arange(first, first + count) // CHUNK
    if (owners >= len(chunks[RANGES[0]])).any() or any(len(column) != count for column in harmonics.values()):
        raise ValueError("its chunks or harmonics do not fit its vertices")

    def within(shares: np.ndarray, names: list[str]) -> np.ndarray:
        low, high = (np.column_stack([chunks[f"{end}_{name}"] for name in names]) for end in ("min", "max"))
        return low[owners] + shares * (high.astype(np.float64) - low)[owners]

    position, scale = (bit_fields(vertices[name], 11, 10, 11) / [2047, 1023, 2047] for name in WORDS[:2])
    rotation, rgba = bit_fields(vertices[WORDS[2]], 2, 10, 10, 10), bit_fields(vertices[WORDS[3]], 8, 8, 8, 8)
    color = within(rgba[:, :3] / 255, list("rgb")) if colored else rgba[:, :3] / 255
    numbered = {
        "scale": within(scale, [f"scale_{axis}" for axis in "xyz"]),
        "rot": whole_quaternions(rotation[:, 0], rotation[:, 1:] / 511.5 - 1),
        "f_dc": (color - 0.5) / SH_DC,
    }
    return {
        **dict(zip("xyz", within(position, list("xyz")).T, strict=True)),
        **{f"{name}_{i}": column for name, table in numbered.items() for i, column in enumerate(table.T)},
        "opacity": byte_logits(rgba[:, 3]),
        **{name: (codes + np.float32(0.5)) / 32 - 4 for name, codes in harmonics.items()},
    }
