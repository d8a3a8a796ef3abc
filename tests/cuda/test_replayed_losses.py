"""Masks, depth maps and `train.geometry` leave a GPU's steps replayed."""

from unittest import mock

import pytest
import torch

from recon import load_settings
from recon.data.camera import Lens
from recon.data.scene import Photo, Scene, View
from recon.field.optimizer_settings import OptimizerSettings
from recon.field.protocol import Job
from recon.points import PointLearner, PointSettings
from recon.points.batches import ImageSchedule
from recon.points.parts import Parts
from recon.points.strategy import Strategy
from recon.training.geometry import geometry_losses
from tests.cuda.pretend import CPU, GPU, pretend_gpu
from tests.cuda.test_replay import Operators, counting_replays, learner_of, numbers_of
from tests.emulator import emulate
from tests.field.scenes import ball_view
from tests.field.test_depth_loss import ball_depth, with_map

pytestmark = pytest.mark.emulated

STEPS = 36
KERNELS = {"mask": "make_mask", "depth": "depth_loss", "spread": "spread_loss", "normals": "normal_loss"}


def scene_with(masks=False, depth=None):
    """Each mask is another, and one photo has none."""
    views = [ball_view(index, lens=Lens("opencv", (0.1 * index,))) for index in range(4)]
    if masks:
        ignored = torch.rand(3, 24, 24, generator=torch.Generator().manual_seed(0)) < 0.1
        for index, view in enumerate(views[:3]):
            views[index] = View.from_photo(view.name, view.camera, Photo(view.photo().pixels, ignored[index]))
    if depth:
        views = [with_map(view, ball_depth(view.camera), kind=depth) for view in views]
    return Scene(views)


def learner_for(model, scene, geometry, device=CPU):
    settings = load_settings(None, {"model": model, "scene.path": ".", "train.geometry": geometry})
    losses = geometry_losses(Job(scene, device=device), settings)
    if model == "voxel":
        return learner_of(model, device, scene=scene, losses=losses)
    job = Job(scene, device=device, steps=3000, optimizer=OptimizerSettings(eps=1e-6), losses=losses)
    parts = Parts(images=ImageSchedule(first_side=10, sharp_from=0.3), strategy=Strategy())
    learner = PointLearner(PointSettings(max_points=60, start="random", sh_degree=0), job, parts=parts)
    learner.cloud.gaussians.opacity_logits.fill_(2)  # so that there is a surface
    return learner


def fit(*case):
    """The points' photos are averaged, then strided, then whole."""
    learner = learner_for(*case)
    progresses = [start + step / 1000 for start in (0.25, 0.4, 0.9) for step in range(STEPS // 3)]
    losses = [learner.step(step, progress) for step, progress in enumerate(progresses)]
    return [{name: float(value) for name, value in each.items()} for each in losses], learner.state_dict()


@pytest.mark.parametrize(
    ("model", "scene", "geometry", "names"),
    [
        ("points", {"masks": True}, False, []),
        ("points", {"depth": "metric"}, False, ["depth", "spread"]),
        ("points", {"depth": "relative", "masks": True}, True, ["depth", "normals", "spread"]),
        ("voxel", {"depth": "metric", "masks": True}, False, ["depth", "spread"]),
        ("voxel", {"depth": "inverse"}, True, ["depth", "spread"]),
    ],
)
def test_steps_are_replayed_and_equal_plain_launches(model, scene, geometry, names):
    case, runs = (model, scene_with(**scene), geometry), {}
    for replayed in (True, False):
        with (
            emulate(),
            mock.patch("recon.learning.replay.replays_work", return_value=replayed),
            counting_replays() as replays,
        ):
            runs[replayed] = fit(*case)
        assert (replays.call_count > STEPS / 2) == replayed
        kernels = {launch.kernel for call in replays.call_args_list for launch in call.args[0].launches}
        assert not replayed or {KERNELS[name] for name in names or ["mask"]} <= kernels
    losses = runs[True][0]
    assert losses == runs[False][0]
    torch.testing.assert_close(numbers_of(runs[True][1]), numbers_of(runs[False][1]), rtol=0, atol=0)
    assert all(sum(each.get(name, 0) > 0 for each in losses) > STEPS / 4 for name in names)
    for on_gpu, on_cpu in zip(losses[:8], fit(*case)[0], strict=False):
        assert on_gpu == pytest.approx(on_cpu, rel=0.01)


@pytest.mark.parametrize("model", ["points", "voxel"])
def test_such_a_step_holds_no_operator_and_no_wait(model):
    with pretend_gpu() as gpu, mock.patch("recon.learning.replay.replays_work", return_value=False):
        learner, names = learner_for(model, scene_with(masks=True, depth="inverse"), True, GPU), set()
        for step in range(9):
            learner.step(step, 0.9)
        gpu.waits.clear()
        with Operators() as operators:
            for step in (9, 10, 11):  # the next would shuffle the views, on the host
                names |= learner.step(step, 0.9 + step / 10**4).keys()
    assert (
        {"depth", "normals" if model == "points" else "spread"} < names
        and not operators.names
        and not gpu.waits
    )
