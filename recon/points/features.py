"""Any number of channels, blended with the splats' weights. kernels/features.h has the formulas."""

from dataclasses import dataclass

import torch
from torch import Tensor

from recon.kernels.structs import Arguments, pack


@dataclass(frozen=True)
class Features:
    table: Tensor  # (any, D)
    rows: Tensor  # (N,): each splat's own row of the table
    background: Tensor  # (D,)

    def blended(self, weights: Tensor, splats: Tensor) -> Tensor:
        """The reference: pixels (h, w, D) from the weights (n, h, w) of the splats with these numbers."""
        values = self.table[self.rows[splats]] - self.background
        return self.background + torch.einsum("nhw,nc->hwc", weights, values)

    def arguments(self, image: Tensor | None = None) -> Arguments:
        return pack("FeatureArgs", self.table.device, **vars(self), image=image, channels=self.table.shape[1])


@dataclass(frozen=True)
class FeatureGradients(Features):
    d_image: Tensor  # (H, W, D)
    d_table: Tensor  # added to
