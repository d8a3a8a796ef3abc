"""The model of the whole scene: it gives each part its start, and takes back what the part made of it."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from recon.data.scene import Points, View
from recon.field.protocol import State
from recon.init.initializer import Initializer
from recon.learning.memory import usable_bytes
from recon.learning.stored import stored_tensor
from recon.partition.cells import CPU, Cells
from recon.points import Gaussians, PointField
from recon.points.initial import initial_gaussians

FADE = 4.0  # in a Gaussian's standard deviations, on each side of a cut
SEEDS = 0.5  # at most, for each coarse Gaussian
BYTES_A_POINT, DEVICE_SHARE = 240, 0.15  # evaluation and splats.ply need about four times that


@dataclass
class Assembly:
    device: torch.device
    field: PointField  # the finished parts, and the coarse model elsewhere
    owners: Tensor  # (N,): the part that replaces each of its Gaussians
    coarse: PointField
    seeds: Tensor  # (N, 6): positions and colours of the scene's points, in the parts that have not begun

    @classmethod
    def of(cls, coarse: PointField, seeds: Tensor, cells: Cells, device: torch.device) -> Self:
        kept = _joined(coarse)
        return cls(device, _joined(coarse, device=device), cells.holding(kept.positions()), kept, seeds)

    def start_of(self, part: int, cells: Cells, generator: torch.Generator) -> PointField:
        """Its cell as it stands, the scene's points in it, and the coarse rest."""
        rest = self.coarse.only(cells.holding(self.coarse.positions()) != part)
        pieces = [self.field.only(self.owners == part), rest]
        inside = cells.holding(self.seeds[:, :3]) == part
        points, self.seeds = Points(*self.seeds[inside].split(3, 1)), self.seeds[~inside]
        if len(points) and (most := int(SEEDS * self.coarse.primitives)):
            gaussians, _ = initial_gaussians(points, most, cells.cameras, Initializer(), generator)
            pieces.append(PointField(gaussians, antialiased=rest.antialiased))
        return _joined(*pieces)

    def replace_part(self, part: int, trained: PointField) -> None:
        others = self.owners != part
        self.field = self.field.only(others)
        self.owners = torch.cat([self.owners[others], self.owners.new_full((trained.primitives,), part)])
        self.field = _joined(self.field, trained, device=_home(len(self.owners), self.device))

    def state_dict(self) -> State:
        return {"owners": self.owners, "coarse": self.coarse.state_dict(), "seeds": self.seeds}

    @classmethod
    def from_state(cls, field: State, state: State, device: torch.device) -> Self:
        whole = PointField.from_state(field, _home(len(field["means"]), device))
        owners = stored_tensor(state, "owners", (whole.primitives,), CPU, torch.int64)
        coarse = PointField.from_state(state["coarse"], CPU)
        return cls(device, whole, owners, coarse, stored_tensor(state, "seeds", (None, 6), CPU))


def seeds_of(points: Points | None) -> Tensor:
    """Trained splats are none, since the coarse model starts from them all."""
    if points is None or points.splat is not None:
        return torch.zeros(0, 6)
    colors = torch.full_like(points.positions, 0.5) if points.colors is None else points.colors
    return torch.cat([points.positions, colors], 1).float()


def seen_by(views: list[View], field: PointField) -> PointField:
    seen = torch.zeros(field.primitives, dtype=torch.bool, device=field.positions().device)
    for view in views:
        seen[field.contributions(view.camera)[0]] = True
    return field.only(seen) if seen.any() else field


def cut_out(field: PointField, cells: Cells, part: int) -> PointField:
    """Neighbours fade into each other. Their optical depths add up to either's, so the seam stays opaque."""
    gaussians = field.gaussians
    shares = cells.shares(gaussians.means, FADE * gaussians.log_scales.amax(1).exp(), part)[:, None]
    opacities = 1 - (-gaussians.opacity_logits).sigmoid() ** shares
    logits = opacities.logit(1e-6).where(shares < 1, gaussians.opacity_logits)
    return replace(field, gaussians=replace(gaussians, opacity_logits=logits)).only(shares[:, 0] > 0)


def _home(count: int, device: torch.device) -> torch.device:
    """What a GPU has no room for stays in main memory."""
    return device if count * BYTES_A_POINT < DEVICE_SHARE * usable_bytes(device) else CPU


def _joined(*fields: PointField, device: torch.device = CPU) -> PointField:
    multipliers = torch.cat([field.state_dict()["multipliers"].to(device) for field in fields])
    gaussians = Gaussians.cat(field.gaussians.to(device) for field in fields)
    return PointField(gaussians, multipliers, gaussians.antialiased)
