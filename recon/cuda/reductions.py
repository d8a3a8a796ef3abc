"""The arguments of cuda/reduce.cuh."""

from functools import partial

import torch
from torch import Tensor

from recon.kernels.constants import constants
from recon.kernels.structs import Arguments, pack
from recon.kernels.variables import Variable
from recon.kernels.workspace import Workspace

_SCAN_BLOCK = constants("kernels/reduce.h").SCAN_BLOCK


def scan_arguments(name: str, threads: int, workspace: Workspace) -> Arguments:
    blocks = -(-threads // _SCAN_BLOCK)
    within, sums = workspace.take(name, blocks * (_SCAN_BLOCK + 1), dtype=torch.int64).tensor_split([-blocks])
    return pack(
        "ScanArgs", workspace.device, within=within, blocks=sums, ticket=workspace.counters("ticket", 1)
    )


def sum_arguments(totals: Tensor, blocks: int, workspace: Workspace) -> Arguments:
    """Each replay writes to a new tensor, since totals outlive their step."""
    result = Variable[Tensor](totals, partial(torch.empty_like, totals))
    parts, ticket = workspace.take("parts_of_sums", blocks, len(totals)), workspace.counters("ticket", 1)
    return pack("SumArgs", workspace.device, parts=parts, totals=result, ticket=ticket)
