from dataclasses import replace

import pytest
import torch

from recon.data.camera import Camera
from recon.field.protocol import Job
from recon.voxel import VoxelField, VoxelLearner, VoxelSettings
from recon.voxel.inpainting import inpainted
from tests.voxel.grids import random_values
from tests.voxel.test_bounds import SCENES

GREEN, BLUE = torch.tensor([0.1, 0.7, 0.2]), torch.tensor([0.0, 0.0, 1.0])


def test_a_small_gap_takes_the_colour_around_it_and_a_wide_one_shows_the_background():
    alpha = torch.ones(301, 515)
    alpha[100:106, 50:56] = alpha[:, 250:] = 0
    behind = inpainted(alpha[..., None] * GREEN, alpha, BLUE)
    torch.testing.assert_close(behind[103, 53], GREEN)
    torch.testing.assert_close(behind[150, 400], BLUE)


@pytest.mark.parametrize("shape", [(1, 1), (1, 70), (23, 5), (64, 64)])
def test_an_empty_render_of_any_size_shows_the_background(shape):
    behind = inpainted(torch.zeros(*shape, 3), torch.zeros(shape), BLUE)
    torch.testing.assert_close(behind, BLUE.expand(*shape, 3))


def test_a_stored_field_fills_colour_and_leaves_alpha_and_depth():
    plain = VoxelField(random_values("forward"))
    stored = VoxelField.from_state(replace(plain, fills_gaps=True).state_dict(), torch.device("cpu"))
    camera = Camera.look_at((0, 0, -1), (0, 0, 0), (0, 1, 0), 96, 96, 40)
    before, after = (field.render(camera, (0, 0, 0)) for field in (plain, stored))
    assert after.alpha.equal(before.alpha)
    assert after.depth.equal(before.depth)
    assert (after.color - before.color)[before.alpha < 0.5].mean() > 0.1
    assert (after.color - before.color).abs().amax(2).le(1 - before.alpha + 1e-5).all()


@pytest.mark.parametrize(
    ("photos", "kind", "fills"),
    [
        ("forward", "auto", True),
        ("unbounded", "auto", True),
        ("bounded", "forward", False),
        ("unbounded", "bounded", False),
    ],
)
def test_only_a_whole_scene_that_shows_no_background_fills_gaps(photos, kind, fills):
    learner = VoxelLearner(VoxelSettings(resolution=16, kind=kind), Job(SCENES[photos], steps=1))
    assert learner.field.fills_gaps == fills
