"""Depth maps as a loss: on made-up pictures, and in training."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from recon.data.scene import DepthMap, Scene
from recon.field.loss import Loss
from recon.losses import depth as depth_loss
from recon.losses.depth import DepthLoss
from tests.field.scenes import ball_view, fit

CPU = torch.device("cpu")


def ball_depth(camera, radius=0.35):
    origins, directions = camera.rays()
    a, b, c = directions.square().sum(2), (origins * directions).sum(2), origins.square().sum(2)
    return ((-b - (b * b - a * (c - radius**2)).sqrt()) / a).nan_to_num(0)


def with_map(view, values, **options):
    return replace(view, depth=lambda: DepthMap(values, **options))


def loss_and_slopes(views, kind, depths, as_rays):
    """`depths` (views, H, W) are what is rendered. An image is the last view."""
    depths = depths.clone().requires_grad_()
    pixels, numbers = views[0].camera.pixel_centres(), torch.arange(len(views))[:, None, None]
    if as_rays:
        batch = SimpleNamespace(views=numbers.expand_as(depths).flatten(), weights=torch.ones(depths.numel()))
        batch.pixels, depth = pixels.view(-1, 2).repeat(len(views), 1), depths.flatten()
    else:
        batch = SimpleNamespace(views=len(views) - 1, pixels=pixels, weights=torch.ones_like(depths[0]))
        depth = depths[-1]
    render = SimpleNamespace(depth=depth, alpha=(depth > 0).float())
    loss = DepthLoss(views, kind, CPU)(SimpleNamespace(render=render, batch=batch))
    return float(loss.detach()), torch.autograd.grad(loss, depths)[0]


@pytest.fixture(params=[False, True], ids=["image", "rays"])
def as_rays(request):
    return request.param


@pytest.mark.parametrize("most_values", [2**25, 2 * 24 * 24], ids=["whole", "thinned"])
def test_maps_of_any_size_are_read_where_the_pixel_is(as_rays, most_values, monkeypatch):
    monkeypatch.setattr(depth_loss, "MOST_VALUES", most_values)
    views, truth = [ball_view(0), ball_view(1)], torch.rand(2, 12, 12) + 1
    fine = truth.repeat_interleave(2, 1).repeat_interleave(2, 2)
    finer = fine[1].repeat_interleave(3, 0).repeat_interleave(3, 1)
    views = [with_map(views[0], truth[0]), with_map(views[1], finer)]
    assert loss_and_slopes(views, "metric", fine, as_rays)[0] == 0
    assert loss_and_slopes(views, "metric", 1.01 * fine, as_rays)[0] == pytest.approx(0.01, rel=0.03)


def test_holes_doubts_clear_pixels_and_views_without_a_map_pull_nothing(as_rays):
    values, confidence = torch.ones(24, 24), torch.ones(24, 24)
    values[10], confidence[11], confidence[12] = 0, 0, 0.5
    views = [ball_view(0), with_map(ball_view(1), values, confidence=confidence)]
    _, slopes = loss_and_slopes(views, "metric", torch.full((2, 24, 24), 1.1), as_rays)
    assert not slopes[0].any() and slopes[1, 0, 0] == 0
    assert (slopes[1, 10:14, 12] / slopes[1, 13, 12]).tolist() == [0, 0, 0.5, 1]


def test_a_wild_error_pulls_less_than_a_small_one(as_rays):
    depths = torch.full((1, 24, 24), 1.01)
    depths[0, 12, 12] = 10
    _, slopes = loss_and_slopes([with_map(ball_view(0), torch.ones(24, 24))], "metric", depths, as_rays)
    assert 0 < slopes[0, 12, 12] < 0.05 * slopes[0, 12, 13]


@pytest.mark.parametrize(("kind", "power"), [("relative", 1), ("inverse", -1)])
def test_each_photo_has_a_scale_and_shift_of_its_own(as_rays, kind, power):
    truth = torch.rand(2, 24, 24) + 1
    views = [
        with_map(ball_view(index), scale * truth[index] ** power + shift, kind=kind)
        for index, (scale, shift) in enumerate([(300, 40), (0.02, 0.5)])
    ]
    assert loss_and_slopes(views, kind, truth, as_rays)[0] < 1e-4
    truth[1, 12, 12] += 0.2
    assert loss_and_slopes(views, kind, truth, as_rays)[1][1, 12, 12] > 0
    assert loss_and_slopes(views, kind, 3 - truth, as_rays)[0] > 0.1  # inside out


@pytest.mark.parametrize("value", [0.0, 2.0], ids=["empty", "flat"])
def test_a_relative_map_with_no_shape_pulls_nothing(as_rays, value):
    views = [with_map(ball_view(0), torch.full((24, 24), value), kind="inverse")]
    loss, slopes = loss_and_slopes(views, "inverse", torch.rand(1, 24, 24).round() * 2, as_rays)
    assert loss == 0 and not slopes.any()


def test_a_sparse_point_covers_its_cell_and_the_nearer_of_two_counts(as_rays):
    values = torch.zeros(80, 80)
    values[40, 40], values[41, 41] = 3, 1
    views = [with_map(ball_view(0, size=80), values, sparse=True)]
    _, slopes = loss_and_slopes(views, "metric", torch.full((1, 80, 80), 2.0), as_rays)
    assert (slopes[0, 40:42, 40:42] > 0).all() and slopes.count_nonzero() == 4


def test_depth_flattens_a_ball_that_its_photos_show_as_round(learner_for):
    first, *others = map(ball_view, range(3))
    round_depth = ball_depth(first.camera)
    flattened = (round_depth > 0) & (round_depth < 0.7)
    views = [with_map(first, 0.8 * flattened), *others]
    term = Loss("depth", DepthLoss(views, "metric", CPU))

    def error(*losses):
        depth = fit(learner_for(Scene(views), losses=losses), 200).render(first.camera, (1, 1, 1)).depth
        return (depth[flattened] - 0.8).abs().median()

    assert error(term) < error() / 3
