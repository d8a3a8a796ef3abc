"""Writes Gaussians in the format of a suffix, pruned and quantised to a size if there is one."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor

from recon.data.packing import HARMONICS
from recon.data.splats import read_splats
from recon.errors import InputError
from recon.export.asset import Asset
from recon.export.gltf import write_splat_glb
from recon.export.importance import USUAL_VIEWS, Importance
from recon.export.sog import Sog, encode_sog, recolored, write_sog
from recon.export.splats import write_dot_splat, write_splat_ply, write_spz
from recon.export.streamed_sog import write_streamed_sog
from recon.export.web_page import write_web_page
from recon.export.weighing import weighed_by_region
from recon.field.protocol import size_text
from recon.points import Gaussians, PointField

JUDGED_VIEWS, JUDGED_SIDE = 12, 800
FULL_ENOUGH = 0.98  # of the size allowed

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Quality:
    degree: int  # of the harmonics
    fineness: int = 0  # -1, 0 or 1

    def __str__(self) -> str:
        return f"{('coarse ', '', 'fine ')[self.fineness + 1]}harmonics of degree {self.degree}"


# From the best down. A lower one leaves room for more Gaussians.
QUALITIES = {
    ".ply": [Quality(3), Quality(2), Quality(1), Quality(0)],
    ".spz": [Quality(3), Quality(3, -1), Quality(2, -1), Quality(1, -1), Quality(0)],
    ".sog": [Quality(3, 1), Quality(3), Quality(3, -1), Quality(0)],
    ".splat": [Quality(0)],
    ".html": [Quality(3, 1), Quality(3), Quality(3, -1), Quality(0)],
    ".glb": [Quality(3), Quality(2), Quality(1), Quality(0)],
    ".json": [Quality(3)],  # the index of a streamed SOG
}
PALETTE_FACTORS = {-1: 0.25, 0: 1, 1: 8}


class SplatWriter:
    """Every choice is made on the training cameras' renders, and none on photos.

    For a page, the asset's transform must be the identity.
    """

    def __init__(self, asset: Asset, path: Path) -> None:
        assert asset.splats is not None
        self._asset, self._field, self._path = asset, asset.splats, path
        self._suffix, self._weigh = path.suffix.lower(), weighed_by_region

    def write(self) -> None:
        self._write(self._path, self._field.primitives, Quality(QUALITIES[self._suffix][0].degree))

    def write_within(self, most_bytes: int) -> PointField:
        """Keeps the quality and count that look most like the whole. Returns what a reader will draw."""
        self._weigh = Importance.of  # what is hidden should go first
        trials: list[tuple[float, int, Quality, PointField]] = []
        with TemporaryDirectory() as folder, _without_warnings():
            path = Path(folder, "trial" + self._suffix)
            for quality in QUALITIES[self._suffix]:
                if count := self._fill(path, quality, most_bytes):
                    drawn = self._as_drawn(path, count, quality)
                    trials.append((self._error(drawn), count, quality, drawn))
                if count == self._field.primitives or (len(trials) > 1 and trials[-1][0] > trials[-2][0]):
                    break
            if not trials:
                raise InputError(
                    f"--max-mb {most_bytes / 1e6:g} is too little: with one Gaussian, a {self._suffix} file "
                    f"has {math.ceil(path.stat().st_size / 1e3) / 1e3:g} MB."
                )
        error, count, quality, drawn = min(trials, key=lambda trial: trial[0])
        self._write(self._path, count, quality)
        kept = "all" if count == self._field.primitives else f"{count:,} of"
        likeness = (
            f" Against the original's renders, PSNR is {-10 * math.log10(error):.1f}."
            if error > 1e-10
            else ""
        )
        log.info("Kept %s %s, with %s.%s", kept, size_text(self._field), quality, likeness)
        return drawn

    @cached_property
    def _importance(self) -> Importance:
        return self._weigh(self._field, self._asset.viewpoints(USUAL_VIEWS), self._asset.background)

    def _most_needed(self, count: int) -> tuple[PointField, Importance]:
        if count == self._field.primitives:
            return self._field, self._importance
        take = itemgetter(self._importance.most_needed(count))
        gaussians = self._field.gaussians.map(take)
        return PointField(gaussians, antialiased=self._field.antialiased), self._importance.map(take)

    def _reduced(self, count: int, degree: int) -> PointField:
        """Its base colours make up for the harmonics past that degree, which the writer must leave out."""
        if count == self._field.primitives and degree == 3:
            return self._field
        field, importance = self._most_needed(count)
        kept = field.gaussians.sh_rest[..., : HARMONICS[degree]]
        return replace(field, gaussians=recolored(field.gaussians, importance, kept.__getitem__))

    def _sog(self, count: int, quality: Quality) -> Sog:
        (field, importance), factor = self._most_needed(count), PALETTE_FACTORS[quality.fineness]
        return encode_sog(field, self._asset.transform, importance, self._asset.up, factor, quality.degree)

    def _write(self, path: Path, count: int, quality: Quality) -> None:
        transform, up, degree = self._asset.transform, self._asset.up, quality.degree
        match path.suffix.lower():
            case ".ply":
                write_splat_ply(self._reduced(count, degree), transform, path, up, degree)
            case ".glb":
                write_splat_glb(self._reduced(count, degree), transform, path, up, degree)
            case ".spz":
                write_spz(self._reduced(count, degree), transform, path, degree, coarse=quality.fineness < 0)
            case ".splat":
                write_dot_splat(self._reduced(count, degree), transform, path)
            case ".sog":
                write_sog(self._sog(count, quality), transform, path)
            case ".html":
                write_web_page(self._sog(count, quality), self._asset, path)
            case ".json":
                write_streamed_sog(self._field, transform, self._importance, up, path)

    def _fill(self, path: Path, quality: Quality, most_bytes: int) -> int:
        """Leaves at `path` about as many Gaussians as fit, and returns their number, which may be 0."""

        def size(count: int) -> int:
            self._write(path, count, quality)
            return path.stat().st_size

        # A Gaussian takes at least 4 bytes, so that a small file never costs the writing of a huge one.
        high = min(self._field.primitives, max(most_bytes // 4, 1))
        if (high_size := size(high)) <= most_bytes:
            return high
        if (low_size := size(low := 1)) > most_bytes:
            return 0
        written, aim = low, (1 + FULL_ENOUGH) / 2 * most_bytes
        while high - low > 1 and low_size < FULL_ENOUGH * most_bytes:
            guess = low + (high - low) * (aim - low_size) / (high_size - low_size)
            written = min(max(int(guess), low + 1), high - 1)
            if (found := size(written)) <= most_bytes:
                low, low_size = written, found
            else:
                high, high_size = written, found
        if written != low:
            size(low)
        return low

    def _as_drawn(self, path: Path, count: int, quality: Quality) -> PointField:
        if self._suffix == ".html":  # which holds the same codes
            self._write(path := path.with_suffix(".sog"), count, quality)
        points = self._asset.transform.to_normalised(read_splats(path).points)
        gaussians, device = (
            Gaussians.from_tensors(points.splat or {}, means=points.positions),
            self._importance.weights.device,
        )
        return PointField(
            gaussians.map(lambda t: t.to(device).contiguous()), antialiased=self._field.antialiased
        )

    def _pictures(self, field: PointField) -> Tensor:
        cameras = self._asset.sample(JUDGED_VIEWS, JUDGED_SIDE)
        return torch.cat([field.render(camera, self._asset.background).color.flatten() for camera in cameras])

    @cached_property
    def _whole_pictures(self) -> Tensor:
        return self._pictures(self._field)

    def _error(self, field: PointField) -> float:
        return float((self._pictures(field) - self._whole_pictures).square().mean())


@contextmanager
def _without_warnings() -> Iterator[None]:
    """The final file gives them, once and under its own name."""
    logger = logging.getLogger("recon.export")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
