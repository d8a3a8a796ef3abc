from dataclasses import replace

import pytest
import torch

from recon.data.scene import Points
from recon.field.optimizer_settings import OptimizerSettings
from recon.field.protocol import Job
from recon.optim import gaussian_rates
from recon.points import PointLearner, PointSettings
from recon.points import splats as s
from recon.points.cloud import Cloud, base_rates
from recon.points.densify import Plan, plan_densification
from recon.points.recipe import Recipe
from tests.field.scenes import ball_scene
from tests.points.clouds import random_cloud

RECIPE = Recipe()


def moments(cloud):
    params = cloud.optimizer.state_dict()["params"]
    return {
        (name, key): value.clone()
        for name in params
        for key, value in params[name]["state"].items()
        if torch.is_tensor(value) and value.ndim
    }


def trained_cloud(count):
    """Every point has its own moments, step count and multiplier."""
    cloud = Cloud(random_cloud(count), OptimizerSettings(), RECIPE)
    cloud.ages = torch.linspace(10, 300, count)
    cloud.rate_by_age_and_shape(torch.linspace(1, 2, count), 100)
    for first in range(count):
        for gradient, values in zip(
            cloud.gradients.tensors().values(), random_cloud(count, first).tensors().values(), strict=True
        ):
            gradient[first:] = values[first:]
        cloud.optimizer.step(dict.fromkeys(cloud.optimizer.params, torch.arange(first, count)))
    return cloud


def test_each_point_keeps_its_moments_and_multiplier_through_clone_split_and_prune():
    cloud = trained_cloud(8)
    before, multipliers, old = moments(cloud), cloud.multipliers.clone(), cloud.gaussians.map(torch.clone)
    ages = cloud.ages.clone()
    plan = Plan(kept=torch.tensor([0, 2, 3, 5, 6, 7]), cloned=torch.tensor([6]), split=torch.tensor([5, 2]))
    sources, children = cloud.densify(plan, torch.Generator().manual_seed(0))

    parents = torch.cdist(cloud.gaussians.sh_dc, old.sh_dc).argmin(1)  # colour identifies a point
    assert torch.equal(parents, sources) and sorted(parents.tolist()) == [0, 2, 2, 3, 5, 5, 6, 6, 7]
    assert torch.equal(children, torch.isin(parents, torch.tensor([2, 5, 6])))
    assert len(before) == 18
    for key, value in moments(cloud).items():
        assert torch.equal(value, before[key][parents]), key
    assert torch.equal(cloud.multipliers, multipliers[parents])
    assert torch.equal(cloud.ages, ages[parents] * torch.where(children, RECIPE.inherited_age, 1))
    assert torch.equal(cloud.gaussians.means[~children], old.means[parents[~children]])

    halves, clones = (cloud.gaussians.map(lambda tensor, p=p: tensor[parents == p]) for p in (2, 6))
    torch.testing.assert_close(halves.means.mean(0), old.means[2])
    assert (halves.log_scales < old.log_scales[2]).all() and not torch.equal(*halves.means)
    torch.testing.assert_close(
        1 - (1 - clones.opacity_logits.sigmoid()).prod(0), old.opacity_logits[6].sigmoid()
    )


def test_each_parameter_steps_by_its_own_multiplier():
    cloud, distances = Cloud(random_cloud(3), OptimizerSettings(), RECIPE), torch.tensor([1.0, 2, 9])
    cloud.ages = torch.tensor([500.0, 0, 30])
    cloud.rate_by_age_and_shape(distances, 100)
    before, rates = cloud.gaussians.map(torch.clone), base_rates(RECIPE)
    expected = gaussian_rates(before.log_scales, distances, 100, cloud.ages)
    cloud.gradients.map(lambda gradient: gradient.fill_(1))
    cloud.optimizer.step(dict.fromkeys(rates, torch.arange(3)))
    for name, after in cloud.gaussians.tensors().items():
        own = {"means": expected.means, "quaternions": expected.rotations}.get(name, expected.others)
        steps = (before.tensors()[name] - after).flatten(1) / rates[name]
        torch.testing.assert_close(steps, own.expand_as(steps), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("rule", ["confidence", "densification"])
def test_doubtful_points_start_with_larger_steps(rule):
    corners = torch.tensor([[0.1, 0, 0], [-0.1, 0, 0]])
    points = Points(corners, torch.ones(2, 3), confidence=torch.tensor([-30.0, 30.0]))
    job = Job(replace(ball_scene(), points=points), steps=1)
    state = PointLearner(PointSettings(point_rate=rule), job).state_dict()
    (rates,) = (each["values"] for each in state["optimizer"]["multipliers"] if "sh_dc" in each["names"])
    sure, doubtful = rates[state["field"]["means"][:, 0].argsort()]
    assert float(doubtful / sure) == pytest.approx(3**0.3)


def test_the_plan_prunes_the_faint_and_useless_and_grows_where_the_error_is():
    gaussians, history = random_cloud(10), torch.ones(10, s.STATISTICS)
    gaussians.opacity_logits.fill_(0)[1] = -20
    history[2, s.WEIGHT_SUM] = 0
    history[:, s.ERROR_SUM] = torch.tensor([1, 9, 9, 1, 5, 1, 6, 7, 1, 1])
    history[6, s.REACH_SUM] = 1e-6
    plan = plan_densification(gaussians, history, 11, True, 100, RECIPE)
    assert plan.kept.tolist() == [0, 3, 4, 5, 6, 7, 8, 9]
    assert plan.cloned.tolist() == [6] and sorted(plan.split.tolist()) == [4, 7]


def test_the_last_points_are_never_pruned():
    gaussians = random_cloud(3)
    gaussians.opacity_logits.fill_(-20)
    assert len(plan_densification(gaussians, torch.zeros(3, s.STATISTICS), 3, True, 100, RECIPE).kept) == 3
