"""The training loop. It knows a representation only as a `Learner`."""

import logging
import math
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass, replace
from dataclasses import field as defaulted
from typing import Any

import torch
from torch import Tensor

from recon.calibration.corrections import Corrections
from recon.calibration.survey import survey
from recon.console import expendable
from recon.data import load_scene
from recon.data.formats.unposed import pose_seconds
from recon.data.scene import Scene
from recon.field.loss import Loss, LossFunction
from recon.field.protocol import Field, Job, State, size_text
from recon.field.ranks import Ranks
from recon.partition.learner import PartsLearner, for_other_ranks
from recon.points.strategy import Strategy
from recon.training import devices
from recon.training.checkpoint import Checkpoint, Diverged, save_checkpoint
from recon.training.clock import Chore, Clock, Position, Preparation, Schedule
from recon.training.distributed import Orders, agree, from_first_rank, join_ranks, wait_for_all
from recon.training.events import EventFile
from recon.training.findings import show_corrections
from recon.training.folder import claim, restarted_by_torchrun, write_config
from recon.training.geometry import geometry_losses
from recon.training.length import with_length
from recon.training.models import check_strategy, make_learner
from recon.training.monitor import Monitor, log_opening, show_scene
from recon.training.out_of_memory import advice_on_memory
from recon.training.own_losses import check_none_forgotten, own_losses
from recon.training.results import write_results
from recon.training.resume import (
    as_begun,
    check_same_photos,
    check_same_scene,
    find_checkpoint,
    restore_learner,
    resumed_position,
)
from recon.training.run import Run
from recon.training.settings import Settings, as_scene_file, resolved, warn_of_idle_settings
from recon.training.signals import Stopped, StopRequest
from recon.training.subject import find_cutouts
from recon.training.thumbnails import thumbnails

CHECKPOINT_SECONDS = 60.0
CHECKPOINT_SHARE = 0.01

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingState:
    """What a callback is shown after each step."""

    step: int  # steps taken, so 1 at the first call
    progress: float  # exactly 1 at the last call
    seconds: float  # training time so far
    field: Field
    scene: Scene
    losses: dict[str, Tensor]
    paused: Callable[[], AbstractContextManager[None]]  # `with state.paused():` stops the training clock
    psnr: dict[str, float] = defaulted(default_factory=dict)  # the latest of `train` and `test`, if any yet
    seconds_left: float = 0.0  # an estimate


Callback = Callable[[TrainingState], object]


@expendable("stdout")
@expendable("stderr")
def train(
    settings: Settings,
    *,
    resume: bool = False,
    callback: Callback | None = None,
    losses: Iterable[Loss | LossFunction] = (),
    strategy: Strategy[Any] | None = None,
) -> Run:
    """Trains a field, evaluates it on the test views and fills the run folder.

    `callback` is called after each step, on rank 0. Ctrl-C, SIGTERM or SIGHUP finishes the step, saves a
    checkpoint and raises `KeyboardInterrupt`; `resume` continues from the newest checkpoint, if any.
    `losses` are added to the field's own: see `recon.losses`. A `strategy` decides when and where
    Gaussians are added and removed: see `recon.points.strategy`.
    """
    settings, own = resolved(settings), own_losses(losses)
    check_strategy(settings, strategy)
    budget = "voxel.max_voxels" if settings.model == "voxel" else "points.max_points"
    advice = (
        f"Training ran out of memory. Start a new run with a lower {budget} or a higher scene.downscale, "
        "or free some memory and add --resume."
    )
    with advice_on_memory(advice), ExitStack() as cleanup:
        device = devices.pick_device(settings.train.device)
        ranks = cleanup.enter_context(join_ranks(device))
        device = devices.common_device(device, ranks, may_change=settings.train.device == "auto")
        trainer = _Trainer(settings, resume, device, ranks, cleanup, own, strategy)
        with StopRequest() as stop:
            if signal := trainer.fit(stop, callback):
                raise trainer.suspend(signal)
            return trainer.finish(stop)


class _Trainer:
    """One process's part in a run. Only rank 0 has a monitor, and only it writes."""

    def __init__(
        self,
        settings: Settings,
        resume: bool,
        device: torch.device,
        ranks: Ranks,
        cleanup: ExitStack,
        losses: tuple[Loss, ...],
        strategy: Strategy[Any] | None,
    ) -> None:
        loading, earlier_poses = Clock(), pose_seconds.get()
        saved = _open_folder(settings, resume, ranks, cleanup)
        if saved is not None:
            check_none_forgotten(saved, losses)
            settings = as_begun(settings, saved)
        self._own_losses = tuple(loss.name for loss in losses)
        warn_of_idle_settings(settings)
        self.scene = _load_scene(settings, ranks, saved)
        if saved is not None:
            check_same_scene(saved, self.scene)
        self.settings = settings = with_length(settings, self.scene.train)
        self.schedule = Schedule(settings.train.steps, settings.train.seconds)
        self.position = Position() if saved is None else resumed_position(saved, self.schedule)
        self.job = job = _job(settings, self.scene, device, ranks)
        self.backend = devices.prepare(device)
        log_opening(settings.model, settings.folder, self.scene, job, self.backend, self.position)
        self.scene.preload()
        self.thumbnails = thumbnails(self.scene.train)
        if saved is not None:
            check_same_photos(saved, self.scene, self.thumbnails)
        if ranks.rank == 0:
            config = as_scene_file(settings)
            write_config(settings.folder, config)
            events = EventFile(settings.folder / "tensorboard", self.position.step + 1)
            cleanup.enter_context(closing(events))
            show_scene(events, config, self.scene, self.position.step + 1)
        wait_for_all(ranks)

        earlier = Preparation() if saved is None else saved.preparation
        spent = earlier.after_loading(loading.seconds, poses=pose_seconds.get() - earlier_poses)
        self.clock = Clock(self.position.seconds)
        self._given = self.scene
        self.corrections = _surveyed(settings, job, self.scene) if saved is None else saved.corrections
        self.scene = self.corrections.applied(self._given)
        self._preparation = replace(spent, calibration=self.clock.seconds) if saved is None else spent
        job = _job(settings, self.scene, device, ranks)
        self.job = job = replace(job, losses=geometry_losses(job, settings) + losses)
        if saved is None:
            self.learner = make_learner(settings, job, None, strategy)
        else:
            self.learner = restore_learner(settings, job, saved, strategy)
        every = settings.train.checkpoint_seconds
        self.saving = Chore(self.clock, every or CHECKPOINT_SECONDS, math.inf if every else CHECKPOINT_SHARE)
        self.monitor = None
        if ranks.rank == 0:
            if saved is None:
                log.info("Starting with %s", size_text(self.learner.field))
            show_corrections(events, self.corrections, self.scene, self.position.step + 1)
            monitor = Monitor(events, self.learner, self.scene, job, self.schedule, self.clock, self.position)
            self.monitor = cleanup.enter_context(closing(monitor))

    def fit(self, stop: StopRequest, callback: Callback | None) -> int:
        """Steps until the run is over or a signal comes. Returns that signal, or 0."""
        position, clock = self.position, self.clock
        if position.progress == 1:
            return 0
        if self.monitor is not None:
            (self.settings.folder / "metrics.json").unlink(missing_ok=True)  # a finished run may be extended
        orders = self._advance(stop) if position.step > 0 else Orders()
        while position.progress < 1 and not orders.signal:
            if orders.save:
                self._save_on_the_way()
            losses = self.learner.step(position.step, position.progress)
            position.step += 1
            orders = self._advance(stop)
            if self.monitor is not None:
                self.monitor.after_step(losses)
                if callback is not None:
                    callback(self._state(losses, self.monitor))
        devices.synchronize(self.job.device)
        position.seconds = clock.seconds
        if self.job.seconds is not None and position.setup_seconds >= self.job.seconds:
            log.warning("Set-up took all of train.max_minutes (%.1f s). Raise it.", position.setup_seconds)
        return orders.signal

    def suspend(self, signal: int) -> Stopped:
        checkpoint = self._checkpoint()
        if self.monitor is not None:
            self.monitor.finish()
            save_checkpoint(checkpoint, self.settings.folder)
        wait_for_all(self.job.ranks)  # torchrun ends every rank once one has exited
        return Stopped(signal, self.position.step)

    def finish(self, stop: StopRequest) -> Run:
        checkpoint = self._checkpoint()
        run = Run.of(checkpoint, self.learner.field, self.settings.folder)
        if self.monitor is not None:
            write_results(run, checkpoint, self.scene, self.backend, self.monitor, stop)
        return run

    def _state(self, losses: dict[str, Tensor], monitor: Monitor) -> TrainingState:
        at, field, paused = self.position, self.learner.field, self.clock.paused
        outlook = monitor.psnr, monitor.seconds_left
        return TrainingState(at.step, at.progress, at.seconds, field, self.scene, losses, paused, *outlook)

    def _advance(self, stop: StopRequest) -> Orders:
        """Brings time and progress up to now, and decides what comes next, alike on every rank."""
        self.schedule.tick(self.position, self.clock.seconds)
        mine = Orders(
            self.schedule.progress(self.position), self.saving.due(self.schedule.seconds), stop.signal
        )
        orders = agree(self.job.ranks, mine)
        self.position.progress = orders.progress
        has_finished_part = isinstance(self.learner, PartsLearner) and self.learner.reach(orders.progress)
        return orders._replace(save=orders.save or has_finished_part)

    def _checkpoint(self) -> Checkpoint:
        """Every rank takes part, since a learner may gather what the others have summed."""
        scene = self._given
        train, test = ({view.name: view.camera for view in views} for views in (scene.train, scene.test))
        state = self.learner.state_dict()
        return Checkpoint(
            self.settings,
            replace(self.position),
            scene.transform,
            scene.up,
            train,
            test,
            state,
            self.corrections,
            self.thumbnails,
            self._own_losses,
            self._preparation,
        )

    def _save_on_the_way(self) -> None:
        with self.saving.doing():
            checkpoint = self._checkpoint()
            if self.monitor is not None:
                try:
                    save_checkpoint(checkpoint, self.settings.folder)
                except (OSError, Diverged) as error:
                    log.warning("%s Training goes on.", error)


def _open_folder(settings: Settings, resume: bool, ranks: Ranks, cleanup: ExitStack) -> Checkpoint | None:
    """Rank 0 locks the run folder until `cleanup`, and sends the others the checkpoint to continue from."""
    saved = None

    def lock_and_read() -> State | None:
        nonlocal saved
        resumes = resume or restarted_by_torchrun(settings.folder)
        cleanup.enter_context(claim(settings.folder, resumes, settings.scene.path))
        saved = find_checkpoint(settings) if resumes else None
        return None if saved is None else replace(saved, learner=for_other_ranks(saved.learner)).to_state()

    state = from_first_rank(ranks, lock_and_read)
    return saved if ranks.rank == 0 or state is None else Checkpoint.from_state(state)


def _load_scene(settings: Settings, ranks: Ranks, saved: Checkpoint | None) -> Scene:
    """Rank 0 goes first, since a folder of photos has its poses computed once and kept."""
    scenes: list[Scene] = []

    def load() -> Scene:
        if saved is None:
            return load_scene(settings.scene)
        return load_scene(settings.scene, saved.transform, saved.test_cameras | saved.train_cameras)

    from_first_rank(ranks, lambda: scenes.append(load()))
    return scenes[0] if scenes else load()


def _surveyed(settings: Settings, job: Job, scene: Scene) -> Corrections:
    """A published recipe gets only the corrections that are asked for by name."""
    is_preset = getattr(settings, settings.model).preset != "none"
    choices = settings.refine.decided(False) if is_preset else settings.refine

    def look_over() -> State:
        found = survey(job, choices)
        cutouts = find_cutouts(found.applied(scene), job) if settings.scene.subject else None
        return replace(found, cutouts=cutouts).to_state()

    state = from_first_rank(job.ranks, look_over)
    return Corrections.from_state(state, {view.name for view in job.scene.train})


def _job(settings: Settings, scene: Scene, device: torch.device, ranks: Ranks) -> Job:
    return Job(
        scene=replace(scene, test=[]),
        background=settings.scene.background_color,
        device=device,
        seed=settings.train.seed,
        steps=settings.train.steps,
        seconds=settings.train.seconds,
        batches_per_step=settings.train.batches_per_step,
        optimizer=settings.optimizer,
        ranks=ranks,
    )
