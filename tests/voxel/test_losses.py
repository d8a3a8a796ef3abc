import torch

from recon.voxel import samples as s
from recon.voxel.losses import LossWeights, ray_losses
from recon.voxel.pixels import Batch
from tests.voxel.grids import random_rays


def test_gradients_are_those_of_the_reported_terms():
    values = torch.rand(9, 15, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    color, totals, colors, weights, background = values.split([3, s.RAY_TOTALS, 4, 1, 3], 1)
    leaves = [color.clone().requires_grad_(), totals.clone().requires_grad_()]
    batch = Batch(random_rays(9), colors, weights[:, 0], torch.arange(9))
    losses = ray_losses(*leaves, batch, background, LossWeights(entropy=0.3, point_color=0.1, distortion=0.2))
    torch.testing.assert_close(
        (losses.d_color, losses.d_totals), torch.autograd.grad(losses.terms.sum(), leaves)
    )
