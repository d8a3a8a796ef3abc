"""Which losses on geometry a run gets, and what `train.geometry` does."""

from dataclasses import replace

import pytest
import torch

from recon import load_settings
from recon.calibration.recipe import SketchSize
from recon.data.scene import DepthMap, Photo, Points, Scene, View
from recon.export.depth_views import DepthView
from recon.export.ground import Ground
from recon.field.loss import Loss
from recon.field.protocol import Job
from recon.losses.surface import normal_loss, spread_loss
from recon.points import PointLearner, PointSettings
from recon.training.flat_ground import plain_ground, views_with_ground
from recon.training.geometry import geometry_losses
from recon.voxel import VoxelLearner, VoxelSettings
from tests.export.helpers import UP, ring
from tests.field.scenes import SMALL_GRID, ball_scene, ball_view, novel_psnr
from tests.voxel.recipes import voxel_recipe


def terms_for(scene, model, **settings):
    given = {"model": model, "scene.path": "."} | settings
    return geometry_losses(Job(scene), load_settings(None, given))


def scene_with(views=3, **options):
    view = ball_view(0)
    return Scene([view, *[replace(view, depth=lambda: DepthMap(torch.ones(2, 2), **options))] * (views - 1)])


@pytest.mark.parametrize(
    ("model", "scene", "settings", "names"),
    [
        ("points", ball_scene(2), {}, set()),
        ("points", ball_scene(2), {"train.geometry": True}, {"spread", "normals"}),
        ("voxel", ball_scene(2), {"train.geometry": True}, {"spread"}),
        ("points", scene_with(), {}, {"depth", "spread"}),
        ("points", scene_with(), {"points.preset": "3dgs"}, set()),
        ("voxel", scene_with(kind="inverse"), {}, {"depth"}),
        ("voxel", scene_with(sparse=True), {}, {"depth"}),
        ("voxel", scene_with(32, sparse=True), {}, set()),
        ("points", scene_with(sparse=True), {}, set()),
    ],
)
def test_a_run_gets_only_the_terms_that_it_needs(model, scene, settings, names):
    assert {term.name for term in terms_for(scene, model, **settings)} == names


def test_sparse_depth_lets_go_and_surfaces_take_the_same_half_of_the_steps():
    (sparse,) = terms_for(scene_with(sparse=True), "voxel")
    assert sparse.weight_at(0.1) > 0 == sparse.weight_at(0.5)
    first, second = (
        [term.weight_at(step / 1000) > 0 for step in range(1000)]
        for term in terms_for(ball_scene(2), "points", **{"train.geometry": True})
    )
    assert first == second and not any(first[:200]) and 350 < sum(first) < 450


def test_the_setting_lowers_each_loss_of_the_points_and_keeps_the_picture():
    scene = ball_scene()
    terms = terms_for(scene, "points", **{"train.geometry": True})
    on_all_pixels = [Loss("all_spread", spread_loss, 1e-6), Loss("all_normals", normal_loss, 1e-6)]

    def trained(strength, seed):
        scaled = [replace(term, weight=lambda at, term=term: strength * term.weight_at(at)) for term in terms]
        job = Job(scene, seed=seed, steps=250, losses=(*scaled, *on_all_pixels))
        learner = PointLearner(PointSettings(max_points=400), job)
        last = [learner.step(step, step / 250) for step in range(250)][-50:]
        left = [sum(losses[term.name] for losses in last) for term in on_all_pixels]
        return torch.tensor([*left, novel_psnr(learner.field)])

    means = [sum(trained(strength, seed) for seed in range(3)) / 3 for strength in (1e-6, 8)]
    (watched, plain_psnr), (trained_on, psnr) = (mean.split([2, 1]) for mean in means)
    assert (trained_on < 0.95 * watched).all()
    assert psnr > plain_psnr - 1.5


def test_the_spread_loss_trains_voxels_as_their_fused_distortion_does():
    def density(fused, *terms):
        job, recipe = Job(ball_scene(4), steps=1000, losses=terms), voxel_recipe(SMALL_GRID, distortion=fused)
        learner = VoxelLearner(VoxelSettings(resolution=24), job, None, recipe)
        for step in range(25):
            learner.step(step, 0.0)
        return learner.field.values.log_density

    by_term, fused = density(0, Loss("spread", spread_loss, 5.0)), density(5.0)
    assert (by_term - fused).abs().mean() < 0.1 * (density(0) - fused).abs().mean()


def mat_and_box():
    """Views of a chequered floor with a black mat, on which a plain box stands. Only the box is red."""
    views = []
    for camera in ring(10, height=0.9, size=64):
        origins, directions = camera.rays()
        floor = origins - (origins[..., 2:] + 0.1) / directions[..., 2:] * directions
        squares = (floor[..., :2] / 0.12).floor().sum(2, keepdim=True) % 2
        color = (0.4 + 0.5 * squares).expand(-1, -1, 3).where(floor[..., :2].abs().amax(2, True) > 0.24, 0.05)
        near, far = torch.stack([(side - origins) / directions for side in (-0.1, 0.1)]).aminmax(dim=0)
        color[near.amax(2) < far.amin(2)] = torch.tensor([0.8, 0.1, 0.1])
        views.append(View.from_photo(str(len(views)), camera, Photo((255 * color).byte())))
    return views


def test_plain_ground_gets_the_planes_depth_and_a_plain_box_on_it_none(monkeypatch):
    monkeypatch.setattr("recon.training.flat_ground.SKETCH", SketchSize(64, 1500, 250, 0))
    corners = torch.cartesian_prod(*[torch.linspace(-0.72, 0.72, 13)] * 2, torch.tensor([-0.1]))
    on_mat = []
    for view in views_with_ground(Job(Scene(mat_and_box(), points=Points(corners)))):
        (origins, directions), depth = view.camera.rays(), view.depth().values * view.depth().confidence
        red, green, _ = view.photo().pixels.unbind(2)
        assert not depth[red > green].any()
        assert ((origins + depth[..., None] * directions)[depth > 0][:, 2] + 0.1).abs().max() < 0.02
        on_mat.append((depth > 0)[red < 20].float().mean())
    assert sum(on_mat) / len(on_mat) > 0.2


def test_a_plain_wall_is_no_ground_though_its_one_edge_lies_on_it():
    (camera,) = ring(1, height=1)
    origins, directions = camera.rays()
    to_floor, to_wall = -origins[..., 2] / directions[..., 2], -(origins[..., 0] + 0.2) / directions[..., 0]
    pixels = torch.where(to_wall < to_floor, 200, 50).byte()[..., None].expand(-1, -1, 3)
    seen = DepthView(camera, to_floor.minimum(to_wall), pixels)
    assert not plain_ground(Photo(pixels), seen, Ground(UP, 0))[to_wall < to_floor].any()
