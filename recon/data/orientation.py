"""EXIF's eight orientations, for arrays whose first two axes are rows and columns."""

import numpy as np

# Whether to transpose, and then which axes to reverse, to get from stored to upright.
_STEPS = {2: (0, (1,)), 3: (0, (0, 1)), 4: (0, (0,)), 5: (1, ()), 6: (1, (1,)), 7: (1, (0, 1)), 8: (1, (0,))}


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    across, reversed_axes = _STEPS.get(orientation, (0, ()))
    return np.flip(pixels.swapaxes(0, across), reversed_axes)


def as_stored(pixels: np.ndarray, orientation: int) -> np.ndarray:
    across, reversed_axes = _STEPS.get(orientation, (0, ()))
    return np.flip(pixels, reversed_axes).swapaxes(0, across)
