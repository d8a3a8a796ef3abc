"""The order in which Gaussians are kept."""

from torch import Tensor


def spatial_order(means: Tensor) -> Tensor:
    """Morton order, so that the points one view sees lie together in memory."""
    radii = means.abs().amax(1, keepdim=True)
    squeezed = means / (radii.nanmedian().clamp(min=1) + radii)
    cells = ((squeezed + 1) * 511.9).int()
    for shift, mask in ((16, 0x030000FF), (8, 0x0300F00F), (4, 0x030C30C3), (2, 0x09249249)):
        cells = (cells | cells << shift) & mask
    return (cells[:, 0] | cells[:, 1] << 1 | cells[:, 2] << 2).argsort(stable=True)
