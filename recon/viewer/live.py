"""The viewer during training. Frames are drawn between steps, when the field holds still."""

import logging
import time

from recon.field.protocol import Color
from recon.training.loop import Callback, TrainingState
from recon.viewer.page import Viewer

SHARE = 0.2  # of the time, at most, goes to drawing
BURST_SECONDS = 1.0  # unused drawing time is saved up to this, so that a short move is fluid
REFRESH_SECONDS = 2.0  # how often a resting camera sees the field anew
FRAME_SECONDS = 0.2  # the most that a frame should cost

log = logging.getLogger(__name__)


class _LiveView:
    def __init__(self, viewer: Viewer, background: Color) -> None:
        self._viewer, self._background = viewer, background
        self._staged = False
        self._credit = 0.0
        self._last_call = self._last_refresh = time.monotonic()

    def __call__(self, state: TrainingState) -> None:
        if state.progress == 1:
            self._viewer.close()
            log.info("The live view has ended. `recon view` shows the finished run.")
            return
        if not self._staged:
            cameras = {view.name: view.camera for view in state.scene.train}
            self._viewer.stage(cameras, state.scene.up, state.scene.transform.scale, self._background)
            self._staged = True
        now = time.monotonic()
        self._credit = min(self._credit + SHARE * (now - self._last_call), BURST_SECONDS)
        self._last_call = now
        if self._credit <= 0:
            return
        stale = now - self._last_refresh > REFRESH_SECONDS
        if stale:
            self._last_refresh = now
            detail = f"step {state.step:,}, {state.field.primitives:,} primitives"
            self._viewer.show_status(f"Training: {state.progress:.0%}", detail)
        self._viewer.draw(state.field, stale=stale, most_seconds=FRAME_SECONDS)
        self._credit -= time.monotonic() - now


def training_callback(port: int = 8080, background: Color = (1.0, 1.0, 1.0)) -> Callback:
    """Serves the page at once, and returns the callback for `train` that fills it until the last step."""
    viewer = Viewer(port)
    viewer.show_status("Training", "Waiting for the first step")
    log.info("Watch the training at %s", viewer.url)
    return _LiveView(viewer, background)
