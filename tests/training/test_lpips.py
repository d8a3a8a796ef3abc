from importlib.util import find_spec

import pytest
import torch

from recon.errors import InputError
from recon.training.lpips import STAGES, Lpips

Y, X = torch.meshgrid(torch.arange(48.0), torch.arange(64.0), indexing="ij")
WAVES = torch.stack([(X / 5).sin(), (Y / 3).cos(), ((X + Y) / 7).sin()], 2) / 2 + 0.5


def test_it_agrees_with_the_authors_code():
    """Their package, version 0.1.4, gave this figure with the same weights."""
    if find_spec("lpips") is None:
        pytest.skip("this needs the lpips extra")
    assert Lpips.pretrained()(WAVES, WAVES.roll(2, 1)) == pytest.approx(0.0635675, abs=1e-5)


def test_it_grows_with_a_change_and_spares_ignored_pixels():
    generator, network = torch.Generator().manual_seed(0), {}
    for number in (number for stage in STAGES for number in stage):
        network[f"features.{number}.weight"] = (
            torch.randn(8, 8 if number else 3, 3, 3, generator=generator) / 6
        )
        network[f"features.{number}.bias"] = torch.zeros(8)
    lpips = Lpips(network, [torch.ones(1, 8, 1, 1)] * len(STAGES))
    assert 0 < lpips(WAVES, WAVES.roll(1, 1)) < lpips(WAVES, WAVES.roll(4, 1))
    blotted = WAVES * (X > 20)[..., None]
    assert lpips(blotted, WAVES) > 0 and lpips(blotted, WAVES, ignore=X <= 20) == 0
    with pytest.raises(InputError, match="--downscale"):
        lpips(WAVES[:15], WAVES[:15])
