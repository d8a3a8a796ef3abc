"""Checks the rows that a caller asks to have stepped."""

from collections.abc import Mapping

import torch
from torch import Tensor

from recon.kernels.dispatch import backend_for, launch
from recon.kernels.structs import pack
from recon.kernels.subclasses import is_plain
from recon.optim.reference import as_mask
from recon.optim.sharded import whole

Visible = Tensor | Mapping[Tensor, Tensor]


def bytes_as_mask(rows: Tensor) -> Tensor:
    """As torch's indexing takes them."""
    return rows.bool() if rows.dtype == torch.uint8 else rows


def visibility_mask(visibility: Tensor) -> Tensor:
    if not isinstance(visibility, Tensor) or visibility.dtype in (torch.int32, torch.int64):
        found = getattr(visibility, "dtype", type(visibility))
        raise TypeError(f"visibility must be a mask; got {found}. Pass indices as visible=")
    return visibility.flatten().bool()


def rows_by_param(
    visible: Visible | None, params: list[Tensor], distinct: bool, as_masks: bool
) -> dict[Tensor, Tensor]:
    """For each parameter that is stepped in part: a mask, or int64 rows without repeats, on its device."""
    if visible is None:
        return {}
    if isinstance(visible, Tensor):
        stepped = [param for param in params if param.grad is not None]
        if len({param.shape[:1] for param in stepped}) > 1:
            raise ValueError("the parameters differ in their number of rows; pass visible={param: rows, ...}")
        visible = dict.fromkeys(stepped, visible)
    elif not isinstance(visible, Mapping):
        raise TypeError(
            f"visible must be a tensor, or a dict of them by parameter; got {type(visible).__name__}"
        )
    elif not set(map(id, visible)) <= set(map(id, params)):
        raise ValueError("a key of visible is not a parameter of this optimizer")
    if as_masks:
        return {param: _checked(rows, param, distinct, True) for param, rows in visible.items()}
    checked: dict[object, Tensor] = {}
    result = {}
    for param, rows in visible.items():
        key = (id(rows), param.shape[:1], param.device, is_plain(param))
        if key not in checked:
            checked[key] = _checked(rows, param, distinct, not (is_plain(param) and is_plain(rows)))
        result[param] = checked[key]
    return result


def _checked(rows: Tensor, param: Tensor, distinct: bool, to_mask: bool) -> Tensor:
    if not isinstance(rows, Tensor) or rows.dtype not in (torch.bool, torch.uint8, torch.int32, torch.int64):
        raise TypeError(
            f"visible must hold bools or integer indices; got {getattr(rows, 'dtype', type(rows))}"
        )
    rows = bytes_as_mask(rows)
    if rows.ndim != 1 or param.ndim == 0 or (rows.dtype == torch.bool and rows.shape != param.shape[:1]):
        raise ValueError(
            f"visible has shape {tuple(rows.shape)}; it must be one mask or list "
            f"of the rows of a parameter of shape {tuple(param.shape)}"
        )
    if rows.device != param.device:
        rows = rows.to(param.device)
    if to_mask:
        return as_mask(whole(rows if rows.dtype == torch.bool else rows.long()), len(param))
    if rows.dtype == torch.bool:
        return rows.nonzero()[:, 0] if backend_for(param) == "cpu" else rows  # once for all parameters
    if rows.dtype != torch.int64:
        rows = rows.long()
    return rows if distinct or rows.numel() == 0 else _without_repeats(rows.contiguous(), param)


def _without_repeats(rows: Tensor, param: Tensor) -> Tensor:
    count = len(param)
    if backend_for(param) == "cpu":
        distinct, found, seen = (
            rows.new_empty(len(rows) + 3),
            rows.new_empty(()),
            rows.new_empty(count // 64 + 1),
        )
        buffers = {"rows": rows, "seen": seen, "distinct": distinct, "found": found}
        arguments = pack("DistinctRowsArgs", rows.device, row_count=count, listed=len(rows), **buffers)
        launch("adam", "distinct_rows", arguments)
        if int(found) >= 0:
            return distinct[: int(found)]
    rows = rows.sort().values
    if rows.is_cpu and not 0 <= rows[0] <= rows[-1] < count:  # on a GPU, looking would mean waiting
        raise IndexError(f"visible runs from {rows[0]} to {rows[-1]}, but the parameter has {count} rows")
    rows[1:].masked_fill_(rows[1:] == rows[:-1], -1)
    return rows
