"""Marching into space that was set aside ahead."""

import pytest
import torch

from recon.kernels.workspace import Workspace
from recon.voxel import samples as s
from recon.voxel.marching import Room
from recon.voxel.samples import Rays
from recon.voxel.scatter import Sinks, Variation
from recon.voxel.values import RayPass
from tests.emulator import emulate
from tests.voxel.grids import random_rays, random_values

RAYS = 40


def learnt(rays, room=None):
    values = random_values(brick_share=1)
    sinks = Sinks(torch.zeros_like(values.log_density), torch.zeros_like(values.features))
    ray_pass = RayPass(values, rays, Workspace(torch.device("cpu")), True, 0.15, room=room)
    count, variation = len(rays.offsets), Variation(values.log_density, values.features, 4.0, 2.0)
    found = ray_pass.backward(torch.ones(count, 3), torch.ones(count, s.RAY_TOTALS), sinks, None, variation)
    return ray_pass.samples.starts, (sinks.density_gradient, sinks.feature_gradient, found.network)


@pytest.mark.emulated
@pytest.mark.parametrize("share", [0.02, 0.3, 0.77, 0.999, 1, 3])
def test_an_overflow_teaches_just_what_the_rays_that_fit_would(share):
    rays = random_rays(RAYS)
    starts, _ = learnt(rays)
    room = Room(int(share * int(starts[-1])), torch.ones(RAYS), torch.tensor([7]))
    fitting = int((starts[1:] <= room.samples).sum())
    assert (fitting < RAYS) == (share < 1)
    with emulate():
        _, found = learnt(rays, room)
    assert room.weights.tolist() == [1] * fitting + [0] * (RAYS - fitting)
    assert room.wanted == 7 + starts[-1]
    _, expected = learnt(Rays(*(tensor[:fitting] for tensor in vars(rays).values())))
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)
