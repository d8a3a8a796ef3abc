"""The step that both fields share: further losses, and gradients by the camera."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from recon.data.scene import Scene, View
from recon.field.loss import Loss
from recon.points import PointField, rasterize
from recon.voxel import march_rays
from tests.field.scenes import WHITE, ball_scene, ball_view, fit
from tests.training.support import differences

TURN = Rotation.from_rotvec(np.array([2, -1, 2]) / 3, degrees=True)


def test_a_new_loss_is_a_few_lines(learner_for):
    def see_through(inputs):
        return (inputs.batch.weights * (inputs.render.alpha - 0.5).relu()).mean()

    def most_alpha(*terms):
        field = fit(learner_for(ball_scene(), losses=terms), 150)
        return field.render(ball_view(40.5).camera, WHITE).alpha.flatten().quantile(0.9)

    assert most_alpha() > 0.95
    assert most_alpha(Loss("see_through", see_through, 3.0)) < 0.6


def test_a_term_is_reported_and_at_weight_zero_is_not_even_read(learner_for):
    term = Loss("bright", lambda inputs: 1 + inputs.render.color.mean(), lambda progress: progress, False)
    learner, plain = learner_for(ball_scene(4), losses=(term,)), learner_for(ball_scene(4))
    assert not differences(learner.step(0, 0.0), plain.step(0, 0.0))
    losses, plain_losses = learner.step(1, 0.01), plain.step(1, 0.01)
    assert losses["bright"] > 0.01
    torch.testing.assert_close(losses["loss"], plain_losses["loss"] + losses["bright"])


@pytest.mark.parametrize("learner_for", ["points"], indirect=True)  # marching always gives geometry
def test_a_term_that_reads_geometry_without_saying_so_is_told(learner_for):
    with pytest.raises(ValueError, match="reads_geometry"):
        learner_for(
            ball_scene(4), losses=(Loss("far", lambda inputs: inputs.render.depth.mean(), 1, False),)
        ).step(0, 0.0)


def test_a_loss_on_parameters_steps_its_rows_though_no_ray_meets_them(learner_for, backend):
    """The photos are masked all over. A grid still smooths the few voxels that its rays cross."""
    seen = []

    def raises_even_rows(inputs):
        seen.append({name: tensor.detach().clone() for name, tensor in inputs.parameters.items()})
        return -sum(tensor[::2].sum() for tensor in inputs.parameters.values())

    scene = ball_scene(4, size=12)
    photos = [replace(view.photo(), ignore=torch.ones(12, 12, dtype=torch.bool)) for view in scene.train]
    hidden = [View.from_photo(v.name, v.camera, photo) for v, photo in zip(scene.train, photos, strict=True)]
    state = learner_for(scene).state_dict() | {"batch_rays": 64}
    learner = learner_for(Scene(hidden), state=state, losses=(Loss("rows", raises_even_rows),))
    for step in range(11):  # the points' harmonics take every tenth
        learner.step(step, 0.6)
    for name, before in seen[1].items():  # the first step has ended the coarse stage
        moved = (seen[-1][name] - before).flatten(1)
        assert (moved[::2] > 0).all() and (moved[1::2] == 0).all(1).any(), name


def turned(camera):
    pose = camera.world_from_camera.copy()
    pose[:3, :3] = TURN.as_matrix() @ pose[:3, :3]
    return replace(camera, world_from_camera=pose)


def color_through(field, camera, turn):
    rotation = torch.linalg.matrix_exp(torch.linalg.cross(torch.eye(3), turn[None].expand(3, 3)))
    if isinstance(field, PointField):
        pose = torch.tensor(camera.world_from_camera[:3]).float()
        pose = torch.cat([rotation @ pose[:, :3], pose[:, 3:]], 1)
        return rasterize(field.gaussians, camera, WHITE, world_from_camera=pose).color
    origins, directions = camera.rays()
    return march_rays(field, origins, directions @ rotation.T, WHITE).color


def degrees_left_by_fitting(field, true_camera, target):
    camera, turn = turned(true_camera), torch.zeros(3, requires_grad=True)

    def error():
        turn.grad = None
        loss = (color_through(field, camera, turn / 100) - target).square().sum()
        loss.backward()
        return loss

    torch.optim.LBFGS([turn], max_iter=30, line_search_fn="strong_wolfe").step(error)
    return np.degrees((Rotation.from_rotvec(turn.detach().numpy() / 100) * TURN).magnitude())


def test_a_turned_camera_finds_its_way_back_to_a_frozen_field(learner_for):
    field, camera = fit(learner_for(ball_scene()), 200), ball_view(40.5, size=48).camera
    assert degrees_left_by_fitting(field, camera, field.render(camera, WHITE).color) < 0.05
