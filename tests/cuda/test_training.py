"""Both fields trained through the CUDA back end, on a GPU that is pretended and kernels that are emulated."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from recon.data import load_scene
from recon.data.scene import Photo, View
from recon.demo.scene import write_demo_scene
from recon.field.optimizer_settings import OptimizerSettings
from recon.field.protocol import Job
from recon.kernels.checks import run_check
from recon.learning.memory import PHOTO_SHARE
from recon.learning.photos import DevicePhotos
from recon.points import PointLearner, PointSettings
from recon.points.parts import Parts
from recon.points.strategy import DefaultStrategy
from recon.training import pictures
from recon.training.metrics import evaluate
from recon.training.settings import load_settings
from recon.voxel import VoxelLearner, VoxelSettings, batch_size
from tests.cuda.pretend import CPU, GPU, pretend_gpu
from tests.cuda.samples import all_checks
from tests.voxel.recipes import voxel_recipe

pytestmark = pytest.mark.emulated

STEPS, INTERVAL = 30, 8
LEARNERS = {
    "points": partial(
        PointLearner,
        PointSettings(max_points=200, start="random"),
        parts=Parts(strategy=DefaultStrategy(interval=INTERVAL)),
    ),
    "voxel": partial(
        VoxelLearner,
        VoxelSettings(resolution=16),
        recipe=voxel_recipe(
            coarse_resolution=8,
            samples=2000,
            most_batch_factor=1,
            fog_density=0.01,
            least_width=0,
            least_pixels=0,
            interval=1.6,
        ),
    ),
}


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scene")
    write_demo_scene(folder, size=20, train_views=6, test_views=1)
    scene = load_scene(load_settings(None, {"model": "points", "scene.path": folder}).scene)
    first = scene.train[0]
    masked = View.from_photo(first.name, first.camera, Photo(first.photo().pixels, torch.eye(20).bool()))
    return replace(scene, train=[masked, *scene.train[1:]])


def fit(model, scene, device, waits):
    """Trains, and then does all else that the loop asks of a learner."""
    # With the points' own tiny eps, Adam takes full steps along gradients that are only rounding.
    job = Job(replace(scene, test=[]), device=device, steps=STEPS, optimizer=OptimizerSettings(eps=1e-6))
    learner, run = LEARNERS[model](job), SimpleNamespace(losses=[], sizes=[], waits=[], chores=[])
    if model == "voxel":  # its first batches are large, and the emulator is slow
        learner = LEARNERS[model](job, learner.state_dict() | {"batch_rays": 128})
    grid = None
    for index, step in enumerate([*range(STEPS - 1), 128]):  # the voxels' chores are all due at the last
        if step == STEPS - 3:
            learner = LEARNERS[model](job, learner.state_dict())
        waits.clear()
        loss = learner.step(step, index / STEPS)["loss"]
        run.waits.append(list(waits))
        if model == "voxel":
            run.chores.append(learner.field.values.grid is not grid or step % batch_size.INTERVAL == 0)
            grid = learner.field.values.grid
        else:
            run.chores.append(step % INTERVAL == 0 or step == STEPS - 3)
        run.losses.append(float(loss))
        run.sizes.append(learner.field.primitives)
        assert loss.device == device
    learner.report()
    assert learner.field.render_rates(scene.test[0].camera).device == device
    (result,) = evaluate(learner.field, scene.test, job.background)
    pictures.comparison(result.rendering, result.target, "")
    run.psnr = result.psnr
    return run


@pytest.fixture(scope="module", params=LEARNERS)
def runs(request, scene):
    on_cpu = fit(request.param, scene, CPU, [])
    with pretend_gpu() as gpu:
        return request.param, on_cpu, fit(request.param, scene, GPU, gpu.waits)


def test_training_follows_the_cpu_through_densification_and_upsampling(runs):
    _, on_cpu, on_gpu = runs
    assert on_gpu.sizes[-1] > 1.3 * on_gpu.sizes[0]
    assert on_gpu.sizes == pytest.approx(on_cpu.sizes, rel=0.03)
    assert on_gpu.losses == pytest.approx(on_cpu.losses, rel=0.01)
    assert on_gpu.psnr == pytest.approx(on_cpu.psnr, abs=0.05)


def test_a_step_with_no_chore_never_waits(runs):
    _, _, on_gpu = runs
    steady = [waits for waits, chores in zip(on_gpu.waits, on_gpu.chores, strict=True) if not chores]
    assert len(steady) > STEPS / 2
    assert [waits for waits in steady if waits] == []


@pytest.mark.parametrize("kernels", ["cuda", "reference"])
def test_the_self_checks_and_the_fallback_keep_to_their_device(kernels):
    with pretend_gpu():
        for check in all_checks():
            if check.name not in ("staged rasterizer", "feature channels"):  # autograd drops the label
                assert run_check(check, kernels, GPU).problem is None, check.name


def test_photos_stay_on_the_gpu_until_it_is_full_and_then_stream(scene):
    views = scene.train[1:]
    with pretend_gpu(free=2.5 * views[0].photo().nbytes / PHOTO_SHARE) as gpu:
        photos = DevicePhotos(GPU)
        found = [photos.get(view).pixels for view in views * 2]
        assert not gpu.waits and gpu.uploads == 2 * len(views) - 2
        for pixels, view in zip(found, views * 2, strict=True):
            assert pixels.is_cuda and torch.equal(pixels.cpu(), view.photo().pixels)


def test_the_pretended_gpu_sees_mixing_and_waiting():
    with pretend_gpu() as gpu:
        there, here = torch.ones(3, device=GPU), torch.ones(3)
        for mix in (lambda: there + here, lambda: here[there.long()], there.numpy):
            with pytest.raises(RuntimeError, match="mixes devices"):
                mix()
        assert (there[1:] * here[0]).is_cuda and not gpu.waits
        for wait in (there.tolist, there.cpu, there.nonzero, lambda: here.to(GPU), lambda: there[there > 0]):
            gpu.waits.clear()
            wait()
            assert len(gpu.waits) == 1
