"""The viewer during training. Frames are drawn between steps, when the field holds still."""

import logging
import sys
import time
from contextlib import closing

from tqdm import tqdm

from recon.data.scene import Scene
from recon.export.asset import Asset
from recon.field.protocol import Color, Field, size_text
from recon.training.loop import Callback, TrainingState
from recon.training.monitor import psnr_text
from recon.training.run import Run
from recon.viewer.page import Viewer
from recon.viewer.photos import PhotoSet

SHARE = 0.2  # of the time, at most, goes to drawing
BURST_SECONDS = 1.0  # unused drawing time is saved up to this, so that a short move is fluid
REFRESH_SECONDS = 2.0  # how often a resting camera sees the field anew
FRAME_SECONDS = 0.2  # the most that a frame should cost
WHITE = (1.0, 1.0, 1.0)
COMPLETE, STOPPED = "Training is complete", "Training has stopped"

log = logging.getLogger(__name__)


class LiveView:
    """A callback for `train`. Unless it `stays`, it closes the viewer at the last step."""

    def __init__(self, viewer: Viewer, title: str, background: Color, stays: bool) -> None:
        self.viewer, self._title, self._background, self._stays = viewer, title, background, stays
        self._staged = False
        self._progress = 0.0
        self._credit = 0.0
        self._last_call = time.monotonic()
        self._last_refresh = self._last_call - REFRESH_SECONDS

    def __call__(self, state: TrainingState) -> None:
        if not self._staged:
            self._stage(state.scene, state.field)
        self._progress, self.viewer.trained_steps = state.progress, state.step
        if self.viewer.has_tasks:
            with state.paused():
                self.viewer.work(state.field)
        if state.progress == 1:
            with state.paused():
                self._finish(state)
            return
        now = time.monotonic()
        self._credit = min(self._credit + SHARE * (now - self._last_call), BURST_SECONDS)
        self._last_call = now
        if self._credit <= 0:
            return
        stale = now - self._last_refresh > REFRESH_SECONDS
        if stale:
            self._last_refresh = now
            self.viewer.show_status(
                f"Training: {state.progress:.0%}, {tqdm.format_interval(state.seconds_left)} left",
                psnr_text(state.psnr),
                f"step {state.step:,}, {size_text(state.field)}",
                passing=True,
            )
        self.viewer.draw(state.field, stale=stale, most_seconds=FRAME_SECONDS)
        self._credit -= time.monotonic() - now

    def linger(self, run: Run) -> None:
        """Serves the finished run until Ctrl-C, if it stays."""
        if not self._stays:
            return
        if not self._staged:  # a resumed run had no step left
            self._stage(run.scene(), run.field)
        self._progress, self.viewer.trained_steps = 1, run.step
        psnr = (run.metrics or {}).get("psnr")
        score = "" if psnr is None else f"PSNR {psnr:.2f} on {len(run.test_cameras)} test views"
        self.viewer.show_status(COMPLETE, score, f"{run.step:,} steps, {size_text(run.field)}")
        self.viewer.serve(run.field, f"{COMPLETE}. {self.viewer.url} shows the result until Ctrl-C.")

    def close(self) -> None:
        if self._progress < 1:
            self.viewer.close(STOPPED, f"It was {self._progress:.0%} done. The terminal says why.")
        else:
            self.viewer.close()

    def _stage(self, scene: Scene, field: Field) -> None:
        train, test = ({view.name: view.camera for view in views} for views in (scene.train, scene.test))
        asset = Asset(
            title=self._title,
            field=field,
            transform=scene.transform,
            up=scene.up,
            background=self._background,
            cameras=train,
        )
        self.viewer.stage(asset, PhotoSet(train, test, lambda: scene))
        self._staged = True

    def _finish(self, state: TrainingState) -> None:
        self.viewer.show_status(COMPLETE, "Scoring the test views", passing=True)
        self.viewer.draw(state.field, stale=True, most_seconds=FRAME_SECONDS)
        if not self._stays:
            hint = "The live view has ended. `recon view` shows the finished run."
            self.viewer.close(COMPLETE, hint)
            log.info(hint)


def _start(port: int, title: str, background: Color, stays: bool) -> LiveView:
    viewer = Viewer(port)
    viewer.show_status("Training", "Waiting for the first step", passing=True)
    log.info("Watch the training at %s", viewer.url)
    return LiveView(viewer, title, background, stays)


def training_callback(port: int = 8080, background: Color = WHITE) -> Callback:
    """Serves the page at once, and returns the callback for `train` that fills it until the last step."""
    return _start(port, "training", background, stays=False)


def watching(port: int, title: str, background: Color = WHITE) -> closing[LiveView]:
    """For a command. It stays where there is a terminal, from which it can be stopped."""
    has_terminal = all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout))
    return closing(_start(port, title, background, has_terminal))
