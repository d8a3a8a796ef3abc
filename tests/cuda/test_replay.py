"""Steady steps on a pretended GPU: what they hold, and that replaying them changes nothing."""

import warnings
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from recon.cuda import driver, recording
from recon.cuda.errors import CudaError
from recon.field.loss import Loss
from recon.field.optimizer_settings import OptimizerSettings
from recon.field.protocol import Job
from recon.kernels.structs import layout
from recon.kernels.variables import Variable, current
from recon.learning.replay import Replays
from recon.points import PointLearner, PointSettings
from recon.points.batches import ImageSchedule
from recon.points.parts import Parts
from recon.points.strategy import DefaultStrategy, Strategy, duplicate
from recon.points.strategy.bounds import Bounds
from recon.voxel import VoxelLearner, VoxelSettings
from tests.cuda.pretend import CPU, GPU, pretend_gpu
from tests.emulator import Graph, emulate
from tests.field.scenes import ball_scene
from tests.voxel.recipes import voxel_recipe

pytestmark = pytest.mark.emulated

MODELS, STEPS = ["points", "voxel"], 48


def learner_of(model, device, **changes):
    """Within STEPS, points change their images' size, gain harmonics and densify; the grid is refined."""
    job = Job(ball_scene(6), device=device, steps=STEPS, optimizer=OptimizerSettings(eps=1e-6))
    job = replace(job, **changes)
    if model == "points":
        strategy = DefaultStrategy(interval=20, bounds=Bounds(interval=3))
        parts = Parts(images=ImageSchedule(first_side=10), strategy=strategy, usual_batches=STEPS)
        return PointLearner(PointSettings(max_points=150, start="random"), job, parts=parts)
    sizes = {"coarse_resolution": 8, "samples": 600, "first_rays": 96}
    recipe = voxel_recipe(**sizes, most_batch_factor=1, fog_density=0.01, interval=2)
    return VoxelLearner(
        VoxelSettings(resolution=16), job, recipe=voxel_recipe(recipe, random_background_until=0.6)
    )


def overflow(learner):
    """Takes most of the room away. The next check of it gives it back."""
    if isinstance(learner, PointLearner):
        learner.descent.replays.forget()
        learner.descent.renderer.pairs.size = 10
    else:
        learner._replays.forget()
        learner._size.room = int(learner._size.room * 0.2)


def fit(model, device, overflow_at=None):
    learner, losses = learner_of(model, device), []
    for step in range(STEPS):
        if step == overflow_at:
            overflow(learner)
        losses.append(learner.step(step, step / STEPS))
    return [{name: float(value) for name, value in each.items()} for each in losses], learner.state_dict()


@contextmanager
def counting_replays():
    with mock.patch.object(Graph, "launch", autospec=True, side_effect=Graph.launch) as launch:
        yield launch


def numbers_of(state):
    if isinstance(state, dict | list):
        return [
            n for part in (state.values() if isinstance(state, dict) else state) for n in numbers_of(part)
        ]
    return [state] if isinstance(state, torch.Tensor | int | float) else []


@pytest.mark.parametrize("model", MODELS)
def test_replayed_steps_are_the_plain_ones_through_resizes_refusals_and_an_overflow(model, caplog):
    """Threads run in the same order in both runs, so that atomics round alike."""
    runs, made, make = {}, [], Graph.__init__

    def refusing_every_third(graph, launches):
        made.append(graph)
        if len(made) % 3 == 2:
            raise CudaError("CUDA_ERROR_OUT_OF_MEMORY")
        make(graph, launches)

    for replayed in (True, False):
        with (
            emulate(),
            mock.patch("recon.learning.replay.replays_work", return_value=replayed),
            mock.patch.object(Graph, "__init__", refusing_every_third),
            counting_replays() as replays,
        ):
            runs[replayed] = fit(model, CPU, overflow_at=29)
        assert (replays.call_count > STEPS / 4) == replayed
    assert caplog.text.count("CUDA_ERROR_OUT_OF_MEMORY") == 1
    assert runs[True][0] == runs[False][0]
    torch.testing.assert_close(numbers_of(runs[True][1]), numbers_of(runs[False][1]), rtol=0, atol=0)


def numbers_in(struct):
    """By member, without the pointers."""
    name, found = type(struct).__name__, {}
    for member, _ in struct._fields_:
        value = getattr(struct, member)
        if member.isdigit():
            found |= {f"{key} [{member}]": number for key, number in numbers_in(value).items()}
        elif member in layout(name).nested:
            found |= numbers_in(value)
        elif member not in layout(name).pointers:
            found[f"{name}.{member}"] = value if isinstance(value, int | float) else tuple(value)
    return found


def stale_members(model, steps=STEPS):
    """Takes each step plainly, and names the members in which its replay would have differed."""
    stale, compared, take = set(), set(), Replays.take

    def take_and_compare(replays, kind, progress, step):
        if (key := replays._key(kind, progress)) not in replays._known:
            return take(replays, kind, progress, step)
        kept, _ = replays._known[key]
        kept.renew()
        with recording.recorded() as plain:
            losses = step()
        for old, new in zip(kept.launches, plain.launches, strict=True):
            assert (old.kernel, old.blocks) == (new.kernel, new.blocks)
            before, now = (numbers_in(launch.arguments.struct) for launch in (old, new))
            stale.update(member for member in now if now[member] != before[member])
            compared.add(new.kernel)
        return losses

    with emulate(), mock.patch.object(Replays, "take", take_and_compare):
        learner = learner_of(model, CPU)
        for step in range(steps):
            learner.step(step, step / STEPS)
    assert ({"adam_matrix", "drop"} if model == "points" else {"adam_rows", "draw_rays"}) <= compared
    return stale


@pytest.mark.parametrize("model", MODELS)
def test_every_number_that_changes_between_steps_of_a_kind_is_a_variable(model):
    assert stale_members(model) == set()


def test_a_number_that_changes_but_is_no_variable_is_named():
    def unbound(source, function):
        return function(current(source))

    with mock.patch("recon.points.dropout.derived", unbound):
        assert {"DropArgs.factor", "DropArgs.offset"} <= stale_members("points", steps=12)


@pytest.mark.parametrize("model", MODELS)
def test_training_follows_the_cpu_again_after_an_overflow(model):
    on_cpu = [losses["loss"] for losses in fit(model, CPU)[0]]
    with emulate():
        on_gpu = [losses["loss"] for losses in fit(model, CPU, overflow_at=31)[0]]
    assert on_gpu[:31] == pytest.approx(on_cpu[:31], rel=0.01)
    assert on_gpu[31] != pytest.approx(on_cpu[31], rel=0.02)
    assert sum(on_gpu[32:]) == pytest.approx(sum(on_cpu[32:]), rel=0.05)


def test_a_users_strategy_acts_between_replayed_steps():
    class Drifting(Strategy):
        def before_step(self, cloud, state, context):
            if context.step == 9:
                duplicate(cloud, torch.arange(5))

        def after_step(self, cloud, state, context):
            cloud.gaussians.means.add_(1e-3)

    states, job = [], Job(ball_scene(2), steps=20)
    for replayed in (True, False):
        with (
            emulate(),
            mock.patch("recon.learning.replay.replays_work", return_value=replayed),
            counting_replays() as replays,
        ):
            learner = PointLearner(
                PointSettings(max_points=60, sh_degree=0), job, parts=Parts(strategy=Drifting())
            )
            for step in range(20):
                learner.step(step, 0.5)
            states.append(learner.state_dict())
        assert (replays.call_count > 10) == replayed
    torch.testing.assert_close(*map(numbers_of, states), rtol=0, atol=0)


class Operators(TorchDispatchMode):
    """Lists those that would put work on a device."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "aten" and not func.is_view and "empty" not in func.name():
            self.names.append(func.name())
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("replayed", [False, True])
@pytest.mark.parametrize("model", MODELS)
def test_a_steady_step_is_at_most_25_launches_with_no_operator_and_no_wait(model, replayed):
    with pretend_gpu() as gpu, mock.patch("recon.learning.replay.replays_work", return_value=replayed):
        learner = learner_of(model, GPU)
        for step in range(27):
            learner.step(step, 0.4)
        for step in (27, 28, 29):  # the points' harmonics are due at the last
            gpu.waits.clear()
            with (
                mock.patch.object(driver, "enqueue", wraps=driver.enqueue) as launches,
                Operators() as operators,
            ):
                learner.step(step, 0.4)
            assert 15 < launches.call_count <= 25 and not operators.names and not gpu.waits


@pytest.mark.parametrize(
    "change",
    [
        {"batches_per_step": 2},
        {"optimizer": OptimizerSettings(name="sgd")},
        {"optimizer": OptimizerSettings(adapt_lr="relative")},
    ],
)
def test_a_step_with_work_in_torch_is_not_replayed(change):
    job = Job(ball_scene(1), steps=1, optimizer=OptimizerSettings(rates={"x": 1}))
    with emulate():
        assert Replays(job).are_possible and not Replays(replace(job, **change)).are_possible
    assert not Replays(job).are_possible


def test_a_step_is_replayed_only_while_no_further_loss_is_live():
    loss = Loss("early", lambda inputs: inputs.render.color.sum(), lambda progress: progress < 0.5)
    plainly, recording = mock.Mock(return_value={}), mock.MagicMock()
    recording.return_value.__enter__.return_value.results = [Variable(torch.zeros(0))]
    with emulate(), mock.patch("recon.learning.replay.recorded", recording):
        replays = Replays(Job(ball_scene(1), steps=1, losses=(loss,)))
        for progress in (0.1, 0.2, 0.6, 0.7, 0.8, 0.3, 0.9):
            replays.take("kind", progress, plainly)
    assert (plainly.call_count, recording.call_count) == (5, 2)


@pytest.mark.parametrize("fault", [None, "stale", "reversed", "refused", "unmade"])
def test_faulty_graphs_are_given_up_with_a_warning(fault):
    def launch(graph, changed):
        if fault == "refused":
            raise CudaError("CUDA_ERROR_NOT_SUPPORTED")
        graph.update([] if fault == "stale" else changed)
        for each in graph.copies[:: -1 if fault == "reversed" else 1]:
            driver.enqueue(*each)

    with (
        emulate(),
        mock.patch.object(Graph, "launch", launch),
        mock.patch.object(driver, "Graph", side_effect=CudaError("none") if fault == "unmade" else Graph),
        warnings.catch_warnings(record=True) as caught,
    ):
        assert recording.replays_work.__wrapped__(CPU) == (fault is None)
    assert ["one by one" in str(warning.message) for warning in caught] == [True] * (fault is not None)
