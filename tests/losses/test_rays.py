import torch

from recon.field.batch import RayBatch
from recon.field.render import TOTAL
from recon.kernels.workspace import Workspace
from recon.losses.rays import ray_losses


def test_gradients_are_those_of_the_reported_terms():
    values = torch.rand(9, 15, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    color, totals, colors, weights, background = values.split([3, TOTAL.RAY_TOTALS, 4, 1, 3], 1)
    leaves = [color.clone().requires_grad_(), totals.clone().requires_grad_()]
    batch = RayBatch(None, None, None, None, colors, weights[:, 0], background)
    losses = ray_losses(*leaves, batch, entropy=0.3, distortion=0.2, workspace=Workspace(color.device))
    torch.testing.assert_close(
        (losses.d_color, losses.d_totals), torch.autograd.grad(losses.terms[-1], leaves)
    )
