"""The self-check of the kernels that blend features."""

import torch
from torch import Tensor

from recon.kernels.checks import self_check
from recon.points.staged.painting import Layer, paint

_COUNT, _CHANNELS = 151, 37  # more than one batch of splats, and more than one chunk of channels


# Another rounding may move a pixel across the cut at an alpha of 1/255.
@self_check("feature channels", tolerance=5e-3)
def _blend_features(device: torch.device, generator: torch.Generator) -> dict[str, Tensor]:
    def uniform(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator, dtype=torch.float32).to(device)

    leaves = {
        "centres": 17 * uniform(_COUNT, 2),
        "depths": 1 + uniform(_COUNT),
        "conics": uniform(_COUNT, 3) / 4 + uniform(1).new_tensor([0.2, -0.1, 0.2]),
        "opacities": 0.01 + 0.8 * uniform(_COUNT),
        "features": uniform(2 * _COUNT, _CHANNELS) - 0.5,
        "the background": uniform(_CHANNELS),
    }
    centres, depths, conics, opacities, table, background = (x.requires_grad_() for x in leaves.values())
    rows = 2 * torch.arange(_COUNT, device=device)
    layer = Layer(centres, depths, conics, opacities, torch.ones_like(centres), rows)
    absolute = torch.zeros_like(centres)
    outputs = paint(layer, table, (21, 15), background, absolute.add_)
    slopes = [uniform(*output.shape) - 0.5 for output in outputs]
    gradients = torch.autograd.grad(outputs, list(leaves.values()), slopes)
    found = {f"the gradient of {name}": gradient for name, gradient in zip(leaves, gradients, strict=True)}
    return {"the image": outputs[0], "the absolute gradient": absolute} | found
