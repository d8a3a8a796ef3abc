"""What both learners must do."""

from dataclasses import replace

import pytest
import torch

from recon.data.camera import Camera, Lens
from recon.data.scene import Scene
from recon.errors import InputError
from recon.field.optimizer_settings import OptimizerSettings
from recon.field.protocol import Job
from recon.kernels import use_backend
from recon.learning.schedule import is_due
from recon.points import PointLearner, PointSettings
from recon.voxel import VoxelField, VoxelLearner, VoxelSettings, march_rays
from tests.field.scenes import ball_scene, fit, novel_psnr, with_ignored_stripe
from tests.points.clouds import random_cloud, small_camera
from tests.points.test_rasterize import outputs_and_gradients
from tests.training.support import differences
from tests.voxel.grids import random_rays, random_values


def test_photos_teach_a_view_that_was_never_seen(learner_for):
    assert novel_psnr(fit(learner_for(ball_scene()), 200)) > 24


@pytest.mark.parametrize(
    "lens",
    [Lens("opencv", (2.0, 0.3, 0.05, -0.05, 0, 0, 0, 0)), Lens("fisheye", (2.5, 0.1, 0, 0))],
    ids=lambda lens: lens.kind,
)
def test_distorted_photos_train_as_they_are(learner_for, lens):
    scene = ball_scene(lens=lens)
    as_pinholes = Scene([replace(view, camera=replace(view.camera, lens=Lens())) for view in scene.train])
    assert novel_psnr(fit(learner_for(scene), 150)) > novel_psnr(fit(learner_for(as_pinholes), 150)) + 3


def test_ignored_pixels_leave_no_trace(learner_for):
    def trained(value):
        scene = ball_scene()
        return fit(
            learner_for(replace(scene, train=[with_ignored_stripe(view, value) for view in scene.train])), 20
        )

    assert not differences(trained(0).state_dict(), trained(255).state_dict())


def test_a_view_that_sees_nothing_does_no_harm(learner_for):
    scene = ball_scene(4)
    away = replace(scene.train[0], camera=Camera.look_at((0, 5, 0), (0, 9, 0), (0, 0, 1), 24, 24, 60))
    field = fit(learner_for(replace(scene, train=[*scene.train, away])), 20)
    assert all(value.isfinite().all() for value in field.state_dict().values() if torch.is_tensor(value))


def test_photos_of_nothing_give_the_background(learner_for):
    scene = ball_scene(4)
    for view in scene.train:
        view.photo().pixels.zero_()
    assert fit(learner_for(scene), 150).render(scene.train[0].camera, (0, 0, 0)).alpha.max() < 0.05


@pytest.mark.parametrize("name", ["adamw", "sgd", "NvNovoGrad", "MaskedAdam", "PerPointAdam"])
def test_any_optimizer_trains(learner_for, name):
    learner = learner_for(ball_scene(4), optimizer=OptimizerSettings(name=name))
    before = learner.field.render(ball_scene(1).train[0].camera, (0, 0, 0)).color
    assert not torch.equal(fit(learner, 12).render(ball_scene(1).train[0].camera, (0, 0, 0)).color, before)


def test_training_without_a_compiler_follows_the_kernels(learner_for):
    def losses():
        learner = learner_for(ball_scene(4))
        return torch.stack([learner.step(step, 0.0)["loss"] for step in range(4)])

    expected = losses()
    with use_backend("reference"):
        torch.testing.assert_close(losses(), expected, rtol=1e-2, atol=0)


def test_a_model_too_large_for_memory_is_refused_with_an_estimate():
    job = Job(ball_scene(3), steps=1)
    with pytest.raises(InputError, match=r"GiB.*points\.max_points"):
        PointLearner(PointSettings(max_points=2 * 10**9), job)
    with pytest.raises(InputError, match=r"GiB.*voxel\.resolution"):
        VoxelLearner(VoxelSettings(resolution=2048, max_voxels=2**27, shading="harmonics"), job)


def test_a_periodic_event_skips_step_zero():
    assert [step for step in range(8) if is_due(step, 3)] == [3, 6]


def test_the_kernels_give_the_same_bits_on_any_number_of_threads():
    def results(threads):
        torch.set_num_threads(threads)
        field, rays = VoxelField(random_values()), random_rays(3000)
        leaves = [tensor.requires_grad_() for tensor in field.parameters()]
        color = march_rays(field, rays.origins, rays.directions).color
        gradients = torch.autograd.grad(color, leaves[:2], color.detach())
        return [color, *gradients, *outputs_and_gradients(random_cloud(5000), small_camera())]

    before = torch.get_num_threads()
    try:
        assert not differences(results(1), results(5))
    finally:
        torch.set_num_threads(before)
