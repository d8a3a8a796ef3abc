import pytest
import torch

from recon.kernels import use_backend
from recon.kernels.workspace import Workspace
from recon.voxel import samples as s
from recon.voxel.marching import march
from recon.voxel.samples import Rays
from recon.voxel.scatter import Sinks
from recon.voxel.thinning import thin
from recon.voxel.values import RayPass
from tests.voxel.grids import random_rays, random_values

CPU = torch.device("cpu")


def thinned(samples):
    """The numbers of the kept samples, their gains, and the samples themselves."""
    numbers = torch.arange(len(samples), dtype=torch.float32)[:, None].repeat(1, 4)
    few = thin(samples, torch.ones(len(samples)), torch.ones(len(samples), 8), numbers, 0.25, Workspace(CPU))
    used = slice(few.samples.starts[-1])
    tables = few.d_log_density, few.gradients, few.samples.values, few.samples.places
    return few.features[used, 3].long(), *(table[used] for table in tables), few.samples.starts


@pytest.mark.parametrize("rays", [0, 1, 512, 1500])
def test_the_kernel_keeps_what_the_reference_keeps(native_backend, rays):
    values = random_values()
    with use_backend("cpu"):
        samples = march(values.grid, values.log_density, random_rays(rays), values.stepping, Workspace(CPU))
    actual = thinned(samples)
    with use_backend("reference"):
        torch.testing.assert_close(actual, thinned(samples))


def test_heavy_samples_are_all_kept_and_most_light_ones_are_not():
    values = random_values()
    samples = march(values.grid, values.log_density, random_rays(500), values.stepping, Workspace(CPU))
    kept = torch.zeros(len(samples), dtype=torch.bool)
    kept[thinned(samples)[0]] = True
    weights = samples.values[:, s.SAMPLE_WEIGHT]
    assert kept[weights >= 0.25].float().mean() == 1
    assert 0 < kept[weights < 0.05].float().mean() < 0.2


@pytest.mark.parametrize("shading", ["samples", "rays", "harmonics"])
def test_the_gradient_is_right_on_average(shading):
    """A ray's marks follow from its number, and any 256 numbers a constant odd step apart cover them all."""
    values = random_values(shading=shading)
    rays = Rays(*(torch.cat([tensor] * 256) for tensor in vars(random_rays(21)).values()))

    def gradients(sure_weight):
        sinks = Sinks(torch.zeros_like(values.log_density), torch.zeros_like(values.features))
        ray_pass = RayPass(values, rays, Workspace(CPU), training=True, sure_weight=sure_weight)
        ray_pass.backward(torch.ones(21 * 256, 3), torch.zeros(21 * 256, s.RAY_TOTALS), sinks)
        return sinks.density_gradient, sinks.feature_gradient

    for estimate, exact in zip(gradients(0.25), gradients(0), strict=True):
        assert 0 < (estimate - exact).norm() < 0.02 * exact.norm()
