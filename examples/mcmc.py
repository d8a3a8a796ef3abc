"""3DGS-MCMC (Kheradmand et al. 2024) as a strategy: python examples/mcmc.py scene.yaml"""

import sys

import torch

import recon
from recon.points.strategy import Strategy, duplicate, reset_moments, rotation_matrices


class MCMC(Strategy):
    def before_step(self, cloud, state, context):
        opacity = cloud.gaussians.opacity_logits.double().sigmoid()
        dead = opacity[:, 0] <= 0.005
        moved = min(int(1.05 * len(cloud)), context.budget) - int((~dead).sum())  # the dead, and 5% more
        if (context.step + 1) % 100 or context.progress > 5 / 6 or moved <= 0 or dead.all():
            return
        targets = (opacity[:, 0] * ~dead).cpu().multinomial(moved, True, generator=context.generator)
        n = 1 + targets.bincount(minlength=len(cloud)).to(opacity)[targets, None]
        shared = 1 - (1 - opacity[targets].clamp(max=1 - 1e-7)) ** (1 / n)  # equation 9
        k = torch.arange(1, 52).to(n)  # its double sum is −Σ C(n, k) (−shared)^k / √k
        total = -((-shared * (n - k + 1) / k).cumprod(1) / k.sqrt()).sum(1, keepdim=True)
        cloud.gaussians.log_scales[targets] += (opacity[targets] / total).log().float()
        cloud.gaussians.opacity_logits[targets] = shared.clamp(min=0.005).logit().float()
        reset_moments(cloud, duplicate(cloud, targets, remove=dead)[0])

    def after_step(self, cloud, state, context):
        gaussians, rate = cloud.gaussians, 5e5 * cloud.learning_rates["means"]
        axes = rotation_matrices(gaussians.quaternions) * gaussians.log_scales.exp()[:, None]
        noise = axes @ (axes.mT @ torch.randn(len(cloud), 3, 1, generator=context.generator).to(axes))
        faintness = (100 * (0.005 - gaussians.opacity_logits.sigmoid())).sigmoid()
        gaussians.means.add_(rate * faintness * noise[..., 0])


if __name__ == "__main__":
    print(recon.train(recon.load_settings(sys.argv[1]), strategy=MCMC()).metrics["psnr"])
