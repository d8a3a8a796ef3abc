"""Masks of the rows that a step has touched."""

import math

import torch
from torch import Tensor

from recon import cuda
from recon.kernels.constants import constants
from recon.kernels.dispatch import backend_for, launch
from recon.kernels.structs import pack
from recon.kernels.workspace import Workspace

_ROWS_A_WARP = constants("cuda/scatter.cu").ROUNDS * cuda.WARP
_CPU_RUN = 1 << 16


def unite(mask: Tensor, added: Tensor, workspace: Workspace) -> None:
    if backend_for(workspace.take("probe", 0)) == "cuda":
        arguments = pack("UniteArgs", mask.device, mask=mask, added=added, count=len(mask))
        launch("rows", "unite", arguments, threads=len(mask))
    else:
        mask |= added


def take_touched(touched: Tensor, workspace: Workspace, name: str = "touched_rows") -> Tensor:
    """The rows that are set. Clears the mask. A GPU's list is as long as the mask, with -1 in its gaps."""
    backend, count = backend_for(workspace.take("probe", 0)), len(touched)
    if backend == "reference":
        rows = touched.nonzero()[:, 0]
        touched.zero_()
        return rows
    rows = workspace.take(name, count, dtype=torch.int64)
    totals = workspace.take("touched_totals", math.ceil(count / _CPU_RUN) + 1, dtype=torch.int64)
    arguments = pack(
        "TouchedArgs",
        touched.device,
        touched=touched,
        rows=rows,
        run_totals=totals,
        count=count,
        run_length=_CPU_RUN,
    )
    launch("scatter", "list_touched", arguments, threads=math.ceil(count / _ROWS_A_WARP) * cuda.WARP)
    return rows if backend == "cuda" else rows[: int(totals[-1])]


def add_to_rows(gradient: Tensor, touched: Tensor, added: Tensor) -> None:
    """Adds to the gradient, and marks the rows that this changes."""
    gradient += added
    touched |= (added != 0).unsqueeze(-1).flatten(1).any(1)
