"""A voxel grid in training: values, optimizer state and view counts, which change grids together."""

import math
import re

import torch
from torch import Tensor

from recon.cpu.memory import zeros_like
from recon.field.optimizer_settings import OptimizerSettings
from recon.field.protocol import State
from recon.field.ranks import Ranks
from recon.kernels.workspace import Workspace
from recon.learning.optimizer import FieldOptimizer
from recon.learning.stored import stored_tensor
from recon.learning.touched import add_to_rows, take_touched
from recon.voxel import samples as s
from recon.voxel.rates import Rates
from recon.voxel.resampling import Resampling, pruned
from recon.voxel.scatter import Sinks
from recon.voxel.values import GridValues

EMPTY = -20.0  # a log density
TABLES = ("density", "features")
EPS = 1e-12
DENSITY_TAPER = (0.4, -4.0, 0.7)  # faint voxels move faster


class GridTrainer:
    def __init__(
        self, values: GridValues, settings: OptimizerSettings, rates: Rates, tapers: bool = False
    ) -> None:
        self.grid = values.grid
        self.shading, self._stepping = values.shading, values.stepping
        self._uses_network, coarse = values.shading in ("samples", "rays"), values.shading == "diffuse"
        table_rates = {
            "density": rates.coarse_density_rate if coarse else rates.density_rate,
            "features": rates.coarse_feature_rate if coarse else rates.feature_rate,
        }
        tables = {
            "density": values.log_density,
            "features": zeros_like(values.features).copy_(values.features),
        }
        betas = rates.beta1, rates.beta2 if coarse else rates.voxel_beta2
        table_settings, network_settings = _divided(settings)
        self.tables = FieldOptimizer(tables, table_rates, table_settings, "MaskedAdam", betas=betas, eps=EPS)
        if tapers and not coarse:
            self.tables.set_taper("density", DENSITY_TAPER)
        self.network = FieldOptimizer(
            {"network": values.network},
            {"network": rates.network_rate},
            network_settings,
            "MaskedAdam",
            betas=(rates.beta1, rates.beta2),
            eps=EPS,
        )
        self._network_rows = torch.arange(len(values.network), device=self.grid.device)
        self._d_network: Tensor | None = None
        self.counts: Tensor | None = None  # (rows, 1)
        self._start_tallies()

    def _start_tallies(self) -> None:
        self.tallies = torch.zeros(len(self.grid), s.TALLY_SIZE, device=self.grid.device)
        self._touched = torch.zeros(self.grid.rows, dtype=torch.bool, device=self.grid.device)

    @property
    def values(self) -> GridValues:
        density, features = (self.tables.params[name].detach() for name in TABLES)
        return GridValues(
            self.grid,
            density,
            features,
            self.network.params["network"].detach(),
            self.shading,
            self._stepping,
        )

    @property
    def sinks(self) -> Sinks:
        density, features = self._gradients()
        return Sinks(density, features, self._touched, self.tallies)

    def _gradients(self) -> list[Tensor]:
        return [param.grad for param in self.tables.params.values() if param.grad is not None]

    def parameters(self) -> dict[str, Tensor]:
        return {**self.tables.params, **self.network.params}

    def add_gradient(self, name: str, gradient: Tensor) -> None:
        """The network rests while the shading does not use it."""
        if name in TABLES:
            add_to_rows(self._gradients()[TABLES.index(name)], self._touched, gradient)
        elif self._uses_network:
            self._d_network = gradient if self._d_network is None else self._d_network + gradient

    def scale_rates(self, factor: float) -> None:
        for name in TABLES:
            self.tables.scale_rate(name, factor)
        if self._uses_network:
            self.network.scale_rate("network", factor)

    def step(self, masked: bool, ranks: Ranks, workspace: Workspace) -> None:
        """Steps the voxels that the batch touched or, unmasked, all of them."""
        rows = ranks.sum_rows(take_touched(self._touched, workspace), self._gradients())
        self.tables.step(
            dict.fromkeys(TABLES, rows if masked else torch.arange(self.grid.rows, device=rows.device))
        )
        d_network, self._d_network = self._d_network, None
        if d_network is not None:
            ranks.sum(d_network)
            self.network.params["network"].grad = d_network
            self.network.step({"network": self._network_rows})

    def freeze(self, frozen: Tensor) -> None:
        """Empties the rows in the mask, and drops the cells that have no other corner."""
        self.values.log_density[frozen] = EMPTY
        self.resample(pruned(self.grid, self.grid.in_bricks(~frozen[self.grid.corners].all(1))))

    def resample(self, resampling: Resampling) -> None:
        self.grid = resampling.grid
        self.tables.resample(resampling)
        self.values.log_density[resampling.halved] -= math.log(2)  # density is per cell length
        self.counts = None if self.counts is None else resampling(self.counts)
        self._start_tallies()

    def state_dict(self) -> State:
        return {
            "tables": self.tables.state_dict(),
            "network": self.network.state_dict(),
            "counts": self.counts,
            "tallies": self.tallies,
        }

    def load_state_dict(self, state: State) -> None:
        self.tallies = stored_tensor(state, "tallies", self.tallies.shape, self.grid.device)
        self.tables.load_state_dict(state.get("tables", {}))
        self.network.load_state_dict(state.get("network", {}))
        if state.get("counts") is not None:
            self.counts = stored_tensor(state, "counts", (self.grid.rows, 1), self.grid.device)


def _divided(settings: OptimizerSettings) -> tuple[OptimizerSettings, OptimizerSettings]:
    """The settings for the tables and for the network. Names that fit neither go to the tables, to be
    refused."""
    network_rates = {
        pattern: rate for pattern, rate in settings.rates.items() if re.search(pattern, "network")
    }
    table_rates = {
        pattern: rate
        for pattern, rate in settings.rates.items()
        if pattern not in network_rates or any(re.search(pattern, name) for name in TABLES)
    }
    return (
        settings.model_copy(
            update={
                "rates": table_rates,
                "no_decay": [name for name in settings.no_decay if name != "network"],
            }
        ),
        settings.model_copy(
            update={
                "rates": network_rates,
                "no_decay": [name for name in settings.no_decay if name == "network"],
            }
        ),
    )
