"""Optimizers for voxel grids and point clouds. They need no trainer, and compile nothing at import."""

from recon.optim import self_check as _self_check  # noqa: F401 (importing registers it)
from recon.optim.dense_sparse import DenseSparseAdam, DenseSparseAdamW
from recon.optim.factory import (
    add_different_lr,
    add_weight_decay,
    create_optimizer,
    create_optimizer_params_group,
)
from recon.optim.gaussians import gaussian_rates
from recon.optim.lookahead import Lookahead
from recon.optim.masked import MaskedAdam
from recon.optim.novograd import NvNovoGrad
from recon.optim.per_point import PerPointAdam, confidence_to_lr
from recon.optim.rows import append_rows, clone_rows, keep_rows, resample_grid, reset_rows
from recon.optim.strategy import RatedStrategy

__all__ = [
    "DenseSparseAdam",
    "DenseSparseAdamW",
    "Lookahead",
    "MaskedAdam",
    "NvNovoGrad",
    "PerPointAdam",
    "RatedStrategy",
    "add_different_lr",
    "add_weight_decay",
    "append_rows",
    "clone_rows",
    "confidence_to_lr",
    "create_optimizer",
    "create_optimizer_params_group",
    "gaussian_rates",
    "keep_rows",
    "resample_grid",
    "reset_rows",
]
