"""What every format becomes: views, initial points, and the transform back to the input's frame."""

import math
import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from recon.data.camera import Camera
from recon.data.parallel import in_parallel
from recon.errors import InputError

DepthKind = Literal["metric", "relative", "inverse"]


@dataclass(frozen=True, eq=False)
class Photo:
    pixels: Tensor  # (H, W, 3) or (H, W, 4) uint8, contiguous, with straight alpha
    ignore: Tensor | None = None  # (H, W) bool: pixels that say nothing about the scene

    @property
    def nbytes(self) -> int:
        return self.pixels.nbytes + (0 if self.ignore is None else self.ignore.nbytes)

    def composite(self, background: Sequence[float] | Tensor) -> Tensor:
        """(H, W, 3) float32 in [0, 1]."""
        values = self.pixels.float() / 255
        if values.shape[-1] == 3:
            return values
        behind = torch.as_tensor(background, dtype=values.dtype, device=values.device)
        return torch.lerp(behind, values[..., :3], values[..., 3:]).contiguous()


@dataclass(frozen=True, eq=False)
class DepthMap:
    """At its own size, over the same field of view as its photo. `metric` values are camera z in the
    normalised frame. `relative` depth and `inverse` depth are known up to a scale and a shift."""

    values: Tensor  # (h, w) float32; 0 where unknown
    confidence: Tensor | None = None  # (h, w) float32 in [0, 1]
    kind: DepthKind = "metric"
    sparse: bool = False  # it holds only the model's own points that the photo observes

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + (0 if self.confidence is None else self.confidence.nbytes)


Decoded = TypeVar("Decoded", Photo, DepthMap)


class PhotoCache:
    """Keeps photos and depth maps within `budget` bytes. Threads may share it."""

    RECENT = 64  # these are kept for work that moves among neighbouring photos

    def __init__(self, budget: float) -> None:
        self.budget = budget
        self.nbytes = 0
        self._photos: OrderedDict[Hashable, Any] = OrderedDict()  # by last use
        self._uses = 0
        self._last_use: dict[Hashable, int] = {}  # of all that were ever asked for
        self._lock = threading.Lock()

    def get(self, key: Hashable, decode: Callable[[], Decoded]) -> Decoded:
        with self._lock:
            self._uses += 1
            self._last_use[key] = self._uses
            if key in self._photos:
                self._photos.move_to_end(key)
                return self._photos[key]
        photo = decode()  # outside the lock, so that threads decode side by side
        with self._lock:
            if key not in self._photos and photo.nbytes <= self.budget:
                self._photos[key] = photo
                self.nbytes += photo.nbytes
                while self.nbytes > self.budget:
                    self.nbytes -= self._photos.pop(self._least_needed()).nbytes
        return photo

    def _least_needed(self) -> Hashable:
        """Training goes over all photos in passes, so the oldest is the next to be needed, and one that has
        just had its turn is the last. But one that two passes have left out is no longer in use."""
        oldest = next(iter(self._photos))
        if self._uses - self._last_use[oldest] > 2 * len(self._last_use):
            return oldest
        return next(islice(reversed(self._photos), self.RECENT, None), oldest)


@dataclass(frozen=True, eq=False)
class View:
    name: str  # a relative path with no extension, unique within its split; it may hold dots
    camera: Camera  # in the normalised frame, at the photo's loaded size
    photo: Callable[[], Photo] = field(repr=False)  # the result is shared: do not write to it
    depth_range: tuple[float, float] | None = None  # camera z of nearly all that it sees
    nbytes: int = 0  # the most that its photo and depth map take in the cache
    depth: Callable[[], DepthMap] | None = field(default=None, repr=False)  # shared too
    file: Path | None = None  # of its photo
    original: "View | None" = field(default=None, repr=False)  # at the size of its file, if that is larger

    @classmethod
    def from_photo(
        cls, name: str, camera: Camera, photo: Photo, depth_range: tuple[float, float] | None = None
    ) -> Self:
        shape, size = tuple(photo.pixels.shape), (camera.height, camera.width)
        if photo.pixels.dtype != torch.uint8 or shape not in ((*size, 3), (*size, 4)):
            raise InputError(f"the photo {name} is {photo.pixels.dtype} {shape}, not uint8 {size} × 3 or 4")
        if photo.ignore is not None and (photo.ignore.dtype, photo.ignore.shape) != (torch.bool, size):
            raise InputError(f"the mask of the photo {name} must be bool {size}")
        kept = Photo(photo.pixels.contiguous(), None if photo.ignore is None else photo.ignore.contiguous())
        return cls(name, camera, lambda: kept, depth_range)


@dataclass(frozen=True, eq=False)
class Points:
    """Initial points. `splat` holds `log_scales` (N, 3), `quaternions` (N, 4) as wxyz, `opacity_logits`
    (N, 1), `sh_dc` (N, 3) and `sh_rest` (N, 3, 15)."""

    positions: Tensor  # (N, 3): float32 in the normalised frame, float64 in the input's
    colors: Tensor | None = None  # (N, 3) in [0, 1]
    track_length: Tensor | None = None  # (N,) float32: how many photos saw it
    error: Tensor | None = None  # (N,): mean reprojection error in pixels
    confidence: Tensor | None = None  # (N,): a PLY's property of that name, as stored
    splat: dict[str, Tensor] | None = None

    def __len__(self) -> int:
        return len(self.positions)

    def select(self, rows: Tensor) -> Self:
        columns: dict[str, Any] = {k: v[rows] for k, v in vars(self).items() if isinstance(v, Tensor)}
        splat = self.splat and {name: values[rows] for name, values in self.splat.items()}
        return replace(self, **columns, splat=splat)


Placed = TypeVar("Placed", Camera, Points, Tensor, np.ndarray)


@dataclass(frozen=True, eq=False)
class Similarity:
    """normalised = (input - centre) × scale. Nothing rotates, so directions and harmonics carry over.

    Both methods take a `Camera`, `Points`, or (..., 3) positions. They work in float64 and return it, except
    that normalised tensors are float32.

    If the input is in metres east, north and up of a place on Earth, `origin` is its latitude, longitude and
    altitude.
    """

    centre: np.ndarray = field(default_factory=lambda: np.zeros(3))
    scale: float = 1.0
    origin: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "centre", np.array(self.centre, dtype=np.float64))
        object.__setattr__(self, "scale", float(self.scale))
        if self.centre.shape != (3,) or not np.isfinite(self.centre).all() or not 0 < self.scale < math.inf:
            raise InputError("a scene's transform needs a finite centre (x, y, z) and a positive scale")
        if self.origin and not (len(self.origin) == 3 and np.isfinite(self.origin).all()):
            raise InputError("a scene's origin needs a finite latitude, longitude and altitude")

    def to_normalised(self, placed: Placed) -> Placed:
        return _moved(placed, lambda xyz: (xyz - self.centre) * self.scale, self.scale, torch.float32)

    def to_input(self, placed: Placed) -> Placed:
        return _moved(placed, lambda xyz: xyz / self.scale + self.centre, 1 / self.scale, torch.float64)

    def to_dict(self) -> dict[str, Any]:
        return {"centre": self.centre.tolist(), "scale": self.scale} | (
            {"origin": list(self.origin)} if self.origin else {}
        )

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        try:
            return cls(values["centre"], values["scale"], tuple(map(float, values.get("origin", ()))) or None)
        except (LookupError, TypeError, ValueError, OverflowError, RuntimeError) as error:
            raise InputError(f"the stored transform is damaged: {error}") from error


def _moved(placed: Any, move: Callable[[np.ndarray], np.ndarray], scale: float, dtype: torch.dtype) -> Any:
    if isinstance(placed, Camera):
        pose = placed.world_from_camera.copy()
        pose[:3, 3] = move(placed.position)
        return replace(placed, world_from_camera=pose)
    if isinstance(placed, Points):
        splat = placed.splat and {**placed.splat, "log_scales": placed.splat["log_scales"] + math.log(scale)}
        return replace(placed, positions=_moved(placed.positions, move, scale, dtype), splat=splat)
    if isinstance(placed, Tensor):
        return torch.from_numpy(move(placed.detach().cpu().double().numpy())).to(placed.device, dtype)
    return move(np.asarray(placed, dtype=np.float64))


@dataclass(frozen=True, eq=False)
class Scene:
    """A capture in the normalised frame: centred on what its cameras see, which is about 1 from them."""

    train: list[View]
    test: list[View] = field(default_factory=list)
    points: Points | None = None  # None rather than empty
    transform: Similarity = field(default_factory=Similarity)
    up: np.ndarray = field(default_factory=lambda: np.array([0.0, 0.0, 1.0]))  # a unit vector
    format: str = "memory"
    notes: tuple[str, ...] = ()  # what the loader chose, for the log
    cache_bytes: float = math.inf

    @property
    def fits_in_memory(self) -> bool:
        """Whether the cache holds every training photo at once."""
        return sum(view.nbytes for view in self.train) <= self.cache_bytes

    def preload(self) -> None:
        """Decodes as many photos as the cache holds, training views first. A damaged one raises here."""
        views = self.train + self.test
        totals = accumulate(view.nbytes for view in views)
        fitting = [view for view, total in zip(views, totals, strict=True) if total <= self.cache_bytes]
        decoded = in_parallel(lambda view: view.photo(), fitting)
        for _ in tqdm(decoded, "Reading photos", len(fitting), leave=False, disable=None, delay=1):
            pass

    def describe(self) -> list[str]:
        """The lines that open a run's log. Bytes of a file name that are not UTF-8 are escaped."""
        cameras = [view.camera for view in self.train + self.test]
        kinds = Counter(f"{camera.width} × {camera.height} {camera.lens.kind}" for camera in cameras)
        shown = [f"{kind} ({count} views)" for kind, count in kinds.most_common(4)]
        distinct = len({camera.intrinsics for camera in cameras})
        intrinsics = "shared intrinsics" if distinct == 1 else f"{distinct:,} sets of intrinsics"
        lines = [
            f"Format: {self.format}",
            f"Views: {len(self.train)} to train on, {len(self.test)} to test on",
            f"Cameras: {', '.join(shown)}{', ...' if len(kinds) > len(shown) else ''}, with {intrinsics}",
            f"Points: {len(self.points):,}" if self.points else "Points: none",
            f"Bounds of the cameras: {self._bounds(np.array([camera.position for camera in cameras]), 0)}",
        ]
        if self.points:
            lines.append(
                f"Bounds of the points (1st to 99th percentile): {self._bounds(self.points.positions, 1)}"
            )
        if origin := self.transform.origin:
            place = f"latitude {origin[0]:z.7f}, longitude {origin[1]:z.7f}, altitude {origin[2]:z.1f} m"
            lines.append(f"Coordinates: metres east, north and up from {place}")
        if not self.fits_in_memory:
            need = sum(view.nbytes for view in self.train) / 2**20
            lines.append(f"The photos take {need:,.0f} MB, more than scene.cache_mb: some will be read again")
        return [line.encode(errors="backslashreplace").decode() for line in (*lines, *self.notes)]

    def _bounds(self, positions: Tensor | np.ndarray, percent: float) -> str:
        """In the input's frame, to about a thousandth of the scene's size."""
        corners = self.transform.to_input(
            np.percentile(np.asarray(positions), [percent, 100 - percent], axis=0)
        )
        digits = max(0, 3 + round(math.log10(self.transform.scale)))
        return " to ".join(f"({', '.join(f'{value:z.{digits}f}' for value in corner)})" for corner in corners)
