import math
from dataclasses import replace

import pytest
import torch

from recon.data.scene import Points, Scene
from recon.field.optimizer_settings import OptimizerSettings
from recon.field.protocol import Job
from recon.init.distant import with_distant_points
from recon.init.model import confidence_of
from recon.init.search import seed_points
from recon.points import PointLearner, PointSettings
from recon.points import splats as s
from recon.points.budget import Budget, BudgetRule
from recon.points.parts import Parts
from recon.points.shapes import StepBounds, clamp_gaussians
from recon.points.strategy import DefaultStrategy
from recon.points.strategy.bounds import Bounds
from tests.field.scenes import ball_scene, ball_view, fit
from tests.points.clouds import random_cloud
from tests.training.support import leaves


def learner_from(points, **settings):
    job = Job(replace(ball_scene(4), points=points), steps=40)
    return PointLearner(PointSettings(**settings), job, parts=Parts(strategy=DefaultStrategy(interval=4)))


@pytest.mark.parametrize(
    "positions",
    [torch.zeros(1, 3), 0.1 * torch.eye(3)[:2], torch.zeros(9, 3)],
    ids=["one", "two", "coincident"],
)
def test_few_or_coincident_points_have_finite_scales(positions):
    assert fit(learner_from(Points(positions)), 10).gaussians.log_scales.isfinite().all()


def test_the_budget_holds_from_step_zero_and_is_used():
    learner, counts = learner_from(Points(random_cloud(1000).means), max_points=100), []
    for step in range(40):
        counts.append(learner.field.primitives)
        learner.step(step, step / 40)
    assert counts[0] < max(counts) == 100


def test_no_gaussian_grows_to_reach_a_camera():
    learner = learner_from(Points(random_cloud(50, spread=0.1).means))
    gaussians = learner.field.gaussians
    gaussians.log_scales[:, 0] = 1.0
    cameras = torch.tensor([view.camera.position.tolist() for view in ball_scene(4).train])
    limits = Bounds().largest_scale * torch.cdist(gaussians.means, cameras).amin(1)
    learner.step(0, 0.0)
    torch.testing.assert_close(gaussians.log_scales[:, 0].exp(), limits)


def test_a_splat_file_starts_as_it_is():
    tensors = random_cloud(30).tensors()
    gaussians = learner_from(Points(tensors.pop("means"), splat=tensors)).field.gaussians
    assert torch.equal(gaussians.sh_rest.flatten().sort().values, tensors["sh_rest"].flatten().sort().values)


def test_distant_points_fill_only_what_shows_no_point():
    view = ball_view(0, size=48)
    origins, directions = view.camera.rays()
    lower_half = (origins + directions)[24:].flatten(0, 1)
    points = with_distant_points(Points(lower_half), Scene([view]))
    assert torch.equal(points.positions[: len(lower_half)], lower_half)
    pixels, depths = view.camera.project(points.positions[len(lower_half) :])
    assert len(pixels) == 11 * 24 and pixels[:, 1].max() < 22  # 12 rows of cells, less one as a margin
    torch.testing.assert_close(depths, torch.full_like(depths, 4))


def test_confidence_rises_with_track_length_and_falls_with_error():
    lengths, errors = torch.tensor([5.0, 20, 2, 5, 5]), torch.tensor([0.5, 0.5, 0.5, 0.1, 2])
    assert confidence_of(Points(torch.zeros(5, 3), track_length=lengths, error=errors)).sign().tolist() == [
        0,
        1,
        -1,
        1,
        -1,
    ]


def test_an_infinite_scale_or_colour_never_reaches_optimizer_state():
    learner = learner_from(Points(random_cloud(50, spread=0.1).means))
    learner.field.gaussians.log_scales[0] = learner.field.gaussians.sh_dc[1] = math.inf
    for step in range(3):
        learner.step(step, 0.5)
    state = [value for value in leaves(learner.state_dict()["optimizer"]).values() if torch.is_tensor(value)]
    assert len(state) > 18 and all(value.isfinite().all() for value in state)


def test_seeds_lie_on_the_surface():
    points = seed_points(Job(ball_scene(8), steps=500))
    assert (points.positions.norm(dim=1) - 0.35).abs().median() < 0.08
    assert points.confidence.isfinite().all() and points.confidence.std() > 0


@pytest.mark.parametrize("in_full", [False, True])
def test_needles_are_shortened_and_discs_stay_flat(backend, in_full):
    cloud, history = random_cloud(4), torch.zeros(4, s.STATISTICS)
    cloud.log_scales.copy_(torch.tensor([[1e-3, 5, 1e-2], [1e-6, 1, 1], [3, 1, 2], [50, 9, 1e-9]]).log())
    before, history[0, s.VIEWS] = cloud.opacity_logits.clone(), 0.5
    clamp_gaussians(
        cloud, torch.full((4, 1), 10.0).log(), history, StepBounds(in_full, math.log(1e-8), math.log(20), 4)
    )
    longest, least = (0.2, 1e-7) if in_full else (5, 1e-9)
    expected = torch.tensor([[1e-3, longest, 1e-2], [1e-6, 1, 1], [3, 1, 2], [10, 9, least]])
    torch.testing.assert_close(cloud.log_scales, expected.log())
    assert (before - cloud.opacity_logits)[:, 0].tolist() == pytest.approx([2 * in_full, 0, 0, 0])


def test_training_bounds_the_least_size_and_the_elongation():
    learner, bounds = learner_from(Points(random_cloud(50, spread=0.1).means)), Bounds()
    learner.field.gaussians.log_scales[:, 1:] = -20
    gaussians = fit(learner, bounds.interval).gaussians
    least, middle, longest = gaussians.log_scales.exp().sort(1).values.T
    assert (longest / middle).max() < 1.001 * bounds.most_elongation
    assert least.min() > 0.5 * bounds.least_pixels / ball_view(0).camera.fx


@pytest.mark.parametrize(
    ("optimizer", "fades"), [({}, True), ({"rates": {"opacity": 0}}, False), ({"name": "sgd"}, False)]
)
def test_opacity_fades_only_where_the_optimizer_can_restore_it(optimizer, fades):
    def opacity_after_a_round(decay):
        job = Job(ball_scene(4), steps=80, optimizer=OptimizerSettings(**optimizer))
        parts = Parts(strategy=DefaultStrategy(interval=4, bounds=Bounds(opacity_decay=decay)))
        return fit(PointLearner(PointSettings(max_points=60), job, parts=parts), 8).gaussians.opacity_logits

    assert (opacity_after_a_round(0.035).sum() < opacity_after_a_round(0).sum()) == fades


def test_a_longer_run_takes_smaller_steps_that_still_fall_to_the_end():
    def rates(steps, progress):
        learner = PointLearner(PointSettings(max_points=10), Job(ball_scene(4), steps=steps))
        learner.step(0, progress)
        return torch.tensor(list(learner.cloud.learning_rates.values()))

    assert (rates(1000, 0) > rates(8000, 0)).all() and (rates(8000, 0) > rates(64_000, 0)).all()
    assert torch.equal(rates(100, 0), rates(1000, 0)) and (rates(1000, 1) < rates(1000, 0) / 10).all()


def test_the_budget_falls_faster_for_a_run_of_under_500_steps():
    budget = Budget(Job(Scene([ball_view(0, size=800)]), steps=1), None, BudgetRule())
    at_125, at_500, at_2000 = (budget.for_length(steps / 3000) for steps in (125, 500, 2000))
    assert at_500 / at_125 > 4 > 2.5 > at_2000 / at_500 > 2
