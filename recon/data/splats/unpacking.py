"""What the readers of the packed formats share."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from pydantic import BaseModel, ValidationError

from recon.data.packing import SH_DC
from recon.data.place import Place
from recon.data.scene import Points

Model = TypeVar("Model", bound=BaseModel)


@dataclass(frozen=True)
class SplatFile:
    points: Points
    antialiased: bool = False
    up: np.ndarray | None = None  # a unit vector, if the file records one
    by_nerfstudio: bool = False  # which turns and scales a capture before it trains
    place: Place | None = None


def parsed(model: type[Model], data: bytes, name: str) -> Model:
    """From JSON. Raises `ValueError` with its first fault."""
    try:
        return model.model_validate_json(data.decode("utf-8-sig"))
    except ValidationError as error:
        problem = error.errors()[0]
        raise ValueError(": ".join([name, *map(str, problem["loc"][:2]), problem["msg"]])) from None


def splat_points(
    positions: np.ndarray,
    log_scales: np.ndarray,
    wxyz: np.ndarray,
    opacity_logits: np.ndarray,
    sh_dc: np.ndarray,
    sh_rest: np.ndarray | None = None,
) -> Points:
    """`opacity_logits` is (N,), and `sh_rest` is (N, 3, up to 15)."""
    padded = np.zeros((len(positions), 3, 15), np.float32)
    if sh_rest is not None:
        padded[..., : sh_rest.shape[2]] = sh_rest
    arrays = {
        "log_scales": log_scales,
        "quaternions": wxyz,
        "opacity_logits": opacity_logits[:, None],
        "sh_dc": sh_dc,
        "sh_rest": padded,
    }
    splat = {name: torch.from_numpy(np.ascontiguousarray(a, np.float32)) for name, a in arrays.items()}
    colors = (SH_DC * splat["sh_dc"] + 0.5).clamp(0, 1)
    return Points(torch.from_numpy(positions.astype(np.float64)), colors, splat=splat)
