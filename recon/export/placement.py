"""Where a file's content lies: in the input's coordinates, upright, or at its real size."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from recon.data.place import placed_like
from recon.data.scene import Similarity
from recon.errors import InputError
from recon.export.asset import Asset
from recon.export.regions import Box
from recon.export.turning import upright_turn

METRES = {"mm": 0.001, "cm": 0.01, "m": 1.0, "in": 0.0254}
# A file's axes as rows, in right, away and up. glTF is right-up-back, and a splat PLY right-down-front.
Z_UP, Y_UP, Y_DOWN = np.eye(3), np.eye(3)[[0, 2, 1]] * [1, -1, 1], np.eye(3)[[0, 2, 1]] * [1, 1, -1]
WAY_BACK = "To return to the input's coordinates: input = "

log = logging.getLogger(__name__)


def metres(text: str) -> float:
    """Of `--height`."""
    match = re.fullmatch(r"(\d{1,9}\.?\d{0,9}|\.\d{1,9}) ?([a-z]+)", text.strip().lower())
    if not match or match[2] not in METRES or float(match[1]) == 0:
        raise InputError(f"--height cannot be {text!r}. Give a length in mm, cm, m or in, such as 22cm.")
    return float(match[1]) * METRES[match[2]]


@dataclass(frozen=True)
class Placement:
    """The normalised frame is turned, and a transform then leads to the file's coordinates."""

    source: Similarity  # to the input's
    transform: Similarity
    axes: np.ndarray  # (3, 3): if it is upright, right, away and up as columns
    layout: np.ndarray | None = None  # the file's axes in those, if it is upright
    height: float | None = None  # in the file's unit

    @classmethod
    def of(cls, asset: Asset, normalised: bool) -> Self:
        return cls(asset.transform, Similarity() if normalised else asset.transform, np.eye(3))

    @classmethod
    def upright(cls, asset: Asset, normalised: bool, kind: str, path: Path, metres: float | None) -> Self:
        """Slicers take z as up, and an STL's unit as a millimetre."""
        is_stl, turn = path.suffix.lower() == ".stl", upright_turn(asset.up, asset.opening_view()[0].position)
        layout = Z_UP if is_stl else Y_DOWN if kind == "splats" else Y_UP
        transform = placed_like(Similarity(scale=asset.transform.scale), layout @ turn, asset.transform)
        height = metres and metres / METRES["mm" if is_stl else "m"]
        return cls(asset.transform, Similarity() if normalised else transform, turn.T, layout, height)

    @property
    def turn(self) -> np.ndarray:
        return np.eye(3) if self.layout is None else self.layout @ self.axes.T

    def box(self, corners: np.ndarray) -> Box:
        """From two (2, 3) in an upright file that is given no height."""
        assert self.layout is not None
        low, high = np.sort(self.transform.to_normalised(corners) @ self.layout, axis=0)
        return Box(self.axes @ (low + high) / 2, high - low, self.axes)

    def flag_for(self, bounds: np.ndarray) -> str:
        """The one that keeps these bounds (2, 3) along its axes."""
        flag, frame = ("--bounds", self.source) if self.layout is None else ("--crop", self.transform)
        corners = np.sort(frame.to_input(bounds @ (self.turn @ self.axes).T), axis=0)
        digits = max(0, 3 + round(np.log10(frame.scale)))
        return " ".join([flag, *(f"{value:z.{digits}f}" for value in corners.ravel())])

    def fitting(self, bounds: np.ndarray) -> Similarity:
        """The transform that gives bounds (2, 3) along its axes the height, and stands them on 0."""
        assert self.layout is not None and self.height is not None
        scale = (bounds[1, 2] - bounds[0, 2]) / self.height
        return Similarity(self.layout @ [*bounds[:, :2].mean(0), bounds[0, 2]] / -scale, scale)

    def log_way_back(self, transform: Similarity) -> None:
        if self.layout is None:
            if transform is not self.source:
                log.info(
                    f"{WAY_BACK}exported / {self.source.scale!r} + {(self.source.centre + 0.0).tolist()}"
                )
            return
        back = self.turn.T * transform.scale / self.source.scale
        rows = [[float(f"{value:z.7g}") for value in row] for row in back]
        shift = self.source.centre - back @ transform.centre + 0.0  # adding 0 drops a zero's sign
        log.info(f"{WAY_BACK}{rows} @ exported + {shift.tolist()}")
