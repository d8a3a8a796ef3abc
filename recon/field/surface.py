"""The surface that a camera sees.

A trained surface is translucent and backed from within, so the median along a ray would lie too deep.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

SOLID = 0.5  # a pixel of less alpha shows no surface


@dataclass(frozen=True)
class Surface:
    """Where `alpha` is under a half there is no surface, and depth and normals are 0."""

    depth: Tensor  # (H, W): the camera z at which 30% of the light has been stopped
    normals: Tensor  # (H, W, 3): of unit length, in the world's axes, on the camera's side
    alpha: Tensor  # (H, W)

    @classmethod
    def where_solid(cls, depth: Tensor, normals: Tensor, alpha: Tensor) -> Self:
        """`normals` may have any length."""
        solid = (alpha >= SOLID) & (depth > 0)
        normals = torch.nn.functional.normalize(normals, dim=-1, eps=1e-30)
        return cls(depth.where(solid, 0), normals.where(solid[..., None], 0), alpha)
