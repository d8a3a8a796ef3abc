"""What a run shows of itself while it trains: the progress bar and TensorBoard."""

import logging
import math
import sys
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from recon.console import command_line
from recon.data.scene import Scene
from recon.field.protocol import Job, Learner, size_text
from recon.training import pictures
from recon.training.camera_plot import plot_cameras
from recon.training.clock import Allowance, Chore, Clock, Position, Schedule
from recon.training.devices import peak_memory_mb, peak_reserved_mb
from recon.training.distributed import DistributedRanks
from recon.training.events import EventFile
from recon.training.keys import with_heat_key, with_normals_key
from recon.training.metrics import ViewResult
from recon.training.probe import Probe, spread_probes
from recon.training.recent_losses import RecentLosses

HISTOGRAM_SAMPLES = 20_000
SCORED_VIEWS, SCORED_PIXELS = 4, 1000  # of each split, and of each view
PREVIEW_PIXELS, LAST_PREVIEW_PIXELS = 10_000, 250_000
SCORING_SHARE, PREVIEW_SHARE = 0.006, 0.003
RETRY_AFTER = 0.05  # of the run, when scoring would take too long, as in a grid's early fog

log = logging.getLogger(__name__)


def log_opening(model: str, folder: Path, scene: Scene, job: Job, backend: str, position: Position) -> None:
    """What was found, and what is about to be done with it."""
    log.info("%s", "\n".join(scene.describe()))
    limits = [f"{job.steps:,} steps"] if job.steps else []
    limits += [f"{job.seconds / 60:g} min"] if job.seconds else []
    threads = f", threads: {torch.get_num_threads()}" if job.device.type == "cpu" else ""
    processes = f" in each of {job.ranks.size} processes" if job.ranks.size > 1 else ""
    log.info(
        "Training the %s model for %s on %s (kernels: %s%s)%s",
        model,
        " or ".join(limits),
        job.device,
        backend,
        threads,
        processes,
    )
    if position.step > 0:
        log.info("Resuming from step %s, %.0f%% done", f"{position.step:,}", 100 * position.progress)
    log.info("Watch it with: tensorboard --logdir %s", command_line(folder / "tensorboard"))


def show_scene(events: EventFile, config: str, scene: Scene, step: int) -> None:
    events.image(step, "scene/cameras", plot_cameras(scene), "png")
    events.text(step, "scene/summary", "\n".join(scene.describe()))
    events.text(step, "scene/settings", config)


def psnr_text(scores: Mapping[str, float]) -> str:
    return "PSNR " + " / ".join(f"{x:.2f} {split}" for split, x in scores.items()) if scores else ""


class Monitor:
    """Each chore has a share of the time, and comes less often rather than exceed it."""

    def __init__(
        self,
        events: EventFile,
        learner: Learner,
        scene: Scene,
        job: Job,
        schedule: Schedule,
        clock: Clock,
        position: Position,
    ) -> None:
        self._events, self._learner, self._job = events, learner, job
        self._deadline, self._position = schedule.seconds, position
        self._clock, self._next_probe = clock, 0.0
        self._scoring, self._previewing = Allowance(clock, SCORING_SHARE), Allowance(clock, PREVIEW_SHARE)
        self._probes = [
            (split, probe)
            for split, views in (("train", scene.train), ("test", scene.test))
            for probe in spread_probes(views, SCORED_VIEWS, SCORED_PIXELS)
        ]
        views = scene.test or scene.train
        self._previewed = views[len(views) // 2]
        self._preview = Probe.of(self._previewed, PREVIEW_PIXELS)
        self._preview_tag = "test/preview" if scene.test else "train_view/preview"
        self.psnr: dict[str, float] = {}  # the latest, by split
        self._first = self._last = replace(position, seconds=clock.seconds)
        self._losses = RecentLosses()
        self._unwarned = {loss.name for loss in job.losses}
        self._latest: Mapping[str, Tensor] = {}
        self._bytes_sent = 0.0
        length = 60.0 if schedule.steps else schedule.seconds or 60.0
        self._chores = [
            (Chore(clock, max(0.25, length / 1000), 0.002, longest=max(4.0, length / 100)), self._log_losses),
            (Chore(clock, max(1.0, length / 200), share=0.002), self._log_report),
            (Chore(clock, max(0.5, length / 100), share=math.inf), self._probe),
            (Chore(clock, 0.25 if sys.stderr.isatty() else 10.0, share=0.001), self._draw_bar),
        ]
        self._bar = tqdm(
            total=1.0,
            initial=position.progress,
            bar_format="{percentage:3.0f}%|{bar}| {desc}",
            dynamic_ncols=True,
        )

    def after_step(self, losses: Mapping[str, Tensor]) -> None:
        self._losses.add(losses)
        self._latest = losses
        for chore, action in self._chores:
            if chore.due(self._deadline):
                losses["loss"].item()  # the wait for a GPU's queued steps is no cost of the chore
                with chore.doing():
                    action()

    def finish(self) -> None:
        """Logs the state that the run ends with."""
        self._log_losses()
        if self._position.progress == 1:
            self._log_report()
            self._log_scores()
            self._log_preview(Probe.of(self._previewed, LAST_PREVIEW_PIXELS))
        self._draw_bar(refresh=False)  # closing draws it
        self.close()

    def close(self) -> None:
        self._bar.close()

    @property
    def seconds_left(self) -> float:
        """At the pace since this process began."""
        now, first = self._position, self._first
        done = now.progress - first.progress
        return (now.seconds - first.seconds) * (1 - now.progress) / done if done > 0 else 0.0

    def memory(self) -> dict[str, float | None]:
        device = self._job.device
        return {"peak_memory_mb": peak_memory_mb(device), "peak_reserved_mb": peak_reserved_mb(device)}

    def show_result(self, tag: str, result: ViewResult) -> None:
        panel = pictures.comparison(result.rendering, result.target, f"{result.name}, {result.psnr:.2f} dB")
        self._events.image(self._position.step, tag, panel)

    def show_scores(self, metrics: Mapping[str, Any]) -> None:
        scores = {f"final/{key}": metrics[key] for key in ("psnr", "ssim") if metrics[key] is not None}
        self._events.scalars(self._position.step, scores)
        if scores:
            shown = ", ".join(
                f"{tag[6:].upper()} {value:.{2 if 'psnr' in tag else 4}f}" for tag, value in scores.items()
            )
            log.info("%s on %d test views", shown, len(metrics["views"]))

    def _log_losses(self) -> None:
        now, steps = self._position, self._losses.steps
        if steps == 0:
            return
        means = self._losses.means()
        self._warn_of_broken_losses()
        scalars = {"loss/total" if name == "loss" else f"loss/{name}": mean for name, mean in means.items()}
        scalars["run/step_ms"] = 1000 * (now.seconds - self._last.seconds) / steps
        scalars |= {f"run/{name}": size for name, size in self.memory().items() if size is not None}
        scalars["run/primitives"] = self._learner.field.primitives
        scalars["run/progress"] = now.progress
        if isinstance(ranks := self._job.ranks, DistributedRanks):
            scalars["run/sent_mb_a_step"] = (ranks.bytes_sent - self._bytes_sent) / 1e6 / steps
            self._bytes_sent = ranks.bytes_sent
        self._events.scalars(now.step, scalars)
        self._last, self._losses = replace(now), RecentLosses()

    def _warn_of_broken_losses(self) -> None:
        for name in self._unwarned & self._latest.keys():
            if not self._latest[name].isfinite():
                self._unwarned.remove(name)
                log.warning("The loss %r is not finite. Nothing learns where its gradient is not.", name)

    def _log_report(self) -> None:
        step, report = self._position.step, self._learner.report()
        self._events.scalars(step, report.scalars)
        for tag, values in report.histograms.items():
            values = values.detach().flatten()
            if len(values) > HISTOGRAM_SAMPLES:
                picks = torch.randint(len(values), (HISTOGRAM_SAMPLES,), generator=torch.Generator())
                values = values[picks.to(values.device)]
            self._events.histogram(step, tag, values.float().cpu().numpy())
        for tag, image in report.images.items():
            self._events.image(step, tag, with_heat_key(pictures.heat_map(image)))

    def _probe(self) -> None:
        """The preview costs several times the scores, so it has an allowance of its own."""
        run_seconds = min(self._deadline or math.inf, self._position.seconds + self.seconds_left)
        progress, saved = self._position.progress, self._scoring.saved(run_seconds)
        if progress < self._next_probe or saved < self._scoring.last_cost:
            return
        with self._scoring.spending():
            is_scored = self._log_scores(most_seconds=1.25 * saved)  # the field has grown since the last time
        if not is_scored:
            self._next_probe = progress + RETRY_AFTER
        elif self._previewing.saved(run_seconds) > 0:
            with self._previewing.spending():
                self._log_preview(self._preview)

    def _log_scores(self, most_seconds: float = math.inf) -> bool:
        """Gives up as soon as the pace shows that it would take longer."""
        start, field, scores = self._clock.seconds, self._learner.field, defaultdict(list)
        for done, (split, probe) in enumerate(self._probes):
            if done and (self._clock.seconds - start) * len(self._probes) / done > most_seconds:
                return False
            if math.isfinite(score := probe.look(field, self._job.background)[2]):
                scores[split].append(score)
        self.psnr = {split: fmean(values) for split, values in scores.items()}
        self._events.scalars(self._position.step, {f"psnr/{split}": x for split, x in self.psnr.items()})
        return True

    def _log_preview(self, probe: Probe) -> None:
        rendering, target, score = probe.look(self._learner.field, self._job.background)
        panel = pictures.comparison(rendering, target, f"{probe.view.name}, {score:.2f} dB")
        self._events.image(self._position.step, self._preview_tag, panel)
        normals = pictures.normals(self._learner.field, probe.camera)
        self._events.image(self._position.step, f"{self._preview_tag}_normals", with_normals_key(normals))

    def _draw_bar(self, refresh: bool = True) -> None:
        now, left = self._position, self.seconds_left
        parts = [
            f"step {now.step:,}",
            psnr_text(self.psnr),
            size_text(self._learner.field),
            f"{tqdm.format_interval(now.seconds)}, {tqdm.format_interval(left)} left",
        ]
        self._bar.n = now.progress
        self._bar.set_description_str(", ".join(filter(None, parts)), refresh)
