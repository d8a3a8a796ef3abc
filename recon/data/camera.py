"""Cameras and their lenses. Axes are OpenCV's: x right, y down, z forward. Pixel centres are at +0.5."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from recon.data import limits
from recon.errors import InputError

COEFFICIENT_COUNTS = {"pinhole": 0, "opencv": 8, "fisheye": 4}
MAX_RAY_ANGLE = math.radians(85)  # rays are scaled to z = 1, so they must stay in front of the camera


@dataclass(frozen=True)
class Lens:
    """Maps normalised coordinates (x / z, y / z) to where the lens puts them.

    `opencv` has COLMAP's FULL_OPENCV coefficients (k1, k2, p1, p2, k3, k4, k5, k6) and `fisheye` has
    OPENCV_FISHEYE's (k1, k2, k3, k4). Those left off the end are zero.
    """

    kind: Literal["pinhole", "opencv", "fisheye"] = "pinhole"
    coefficients: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if self.kind not in COEFFICIENT_COUNTS:
            raise InputError(f"the lens {self.kind!r} is not one of {', '.join(COEFFICIENT_COUNTS)}")
        values, count = tuple(map(float, self.coefficients)), COEFFICIENT_COUNTS[self.kind]
        if len(values) > count or not all(abs(value) < 1e12 for value in values):
            raise InputError(f"a {self.kind} lens takes {count} finite coefficients, not {values}")
        if self.kind == "opencv" and not any(values):
            object.__setattr__(self, "kind", "pinhole")
            values, count = (), 0
        object.__setattr__(self, "coefficients", values + (0.0,) * (count - len(values)))

    def distort(self, xy: Tensor, coefficients: Tensor | None = None) -> Tensor:
        """(..., 2) to (..., 2). Beyond `max_radius` the polynomials fold back and mean nothing.

        `coefficients` stand in for the lens's own, and take a gradient. A pinhole takes those of `opencv`.
        """
        if self.kind == "pinhole" and coefficients is None:
            return xy
        k = xy.new_tensor(self.coefficients) if coefficients is None else coefficients
        r2 = xy.square().sum(-1, keepdim=True)
        if self.kind == "fisheye":
            return xy * self._gain(r2, k.unbind())
        along = 2 * (k[3] * xy[..., :1] + k[2] * xy[..., 1:])
        return xy * (self._gain(r2, k.unbind()) + along) + r2 * k[2:4].flip(0)

    def undistort(self, xy: Tensor) -> Tensor:
        """The inverse of `distort`. Points that the lens does not `cover` go to the rim of those it does."""
        if self.kind == "pinhole":
            return xy
        angles, radii = (column.to(xy) for column in self._profile)
        radius = xy.norm(dim=-1, keepdim=True).clamp_min(1e-12)
        inside = radius.clamp_max(radii[-1])
        above = torch.searchsorted(radii, inside).clamp(1, len(radii) - 1)
        share = (inside - radii[above - 1]) / (radii[above] - radii[above - 1]).clamp_min(1e-12)
        estimate = xy / radius * torch.lerp(angles[above - 1], angles[above], share).tan()
        if self.kind == "fisheye":
            return estimate
        refined = estimate
        for _ in range(4):
            refined = refined - self._newton_step(refined, xy)
        improved = (self.distort(refined) - xy).norm(dim=-1) <= (self.distort(estimate) - xy).norm(dim=-1)
        return torch.where((improved & self.covers(xy))[..., None], refined, estimate)

    def covers(self, xy: Tensor) -> Tensor:
        """(...,) bool: whether some ray lands on each distorted point."""
        rim = math.inf if self.kind == "pinhole" else float(self._profile[1][-1])
        return xy.norm(dim=-1) <= rim

    @property
    def max_radius(self) -> float:
        """The largest undistorted radius up to which the lens is one to one."""
        return math.inf if self.kind == "pinhole" else math.tan(self._profile[0][-1])

    def _gain(self, r2: Tensor, coefficients: Sequence[float | Tensor]) -> Tensor:
        """Distorted over undistorted radius."""
        if self.kind != "fisheye":
            k1, k2, _, _, k3, k4, k5, k6 = coefficients
            return _series(r2, k1, k2, k3) / _series(r2, k4, k5, k6)
        radius = r2.clamp_min(1e-4).sqrt()
        angle_over_radius = torch.where(r2 < 1e-4, _series(r2, -1 / 3, 1 / 5), radius.atan() / radius)
        return angle_over_radius * _series(r2 * angle_over_radius.square(), *coefficients[:4])

    def _newton_step(self, xy: Tensor, target: Tensor) -> Tensor:
        k1, k2, p1, p2, k3, k4, k5, k6 = self.coefficients
        x, y = xy.unbind(-1)
        r2 = x * x + y * y
        gain = self._gain(r2, self.coefficients)
        slope = k1 + r2 * (2 * k2 + 3 * k3 * r2) - gain * (k4 + r2 * (2 * k5 + 3 * k6 * r2))
        slope = 2 * slope / _series(r2, k4, k5, k6)
        xx = gain + slope * x * x + 2 * p1 * y + 6 * p2 * x  # the Jacobian, which is symmetric
        yy = gain + slope * y * y + 6 * p1 * y + 2 * p2 * x
        cross = slope * x * y + 2 * (p1 * x + p2 * y)
        dx, dy = (self.distort(xy) - target).unbind(-1)
        step = torch.stack([yy * dx - cross * dy, xx * dy - cross * dx], -1)
        return step / (xx * yy - cross * cross)[..., None]

    @cached_property
    def _profile(self) -> tuple[Tensor, Tensor]:
        """Ray angles and their distorted radii, for as long as the radius grows."""
        angles = torch.linspace(0, MAX_RAY_ANGLE, 4096, dtype=torch.float64, device="cpu")
        radii = angles.tan() * self._gain(angles.tan().square(), self.coefficients)
        count = max(2, 1 + int((radii.diff() > 0).cumprod(0).sum()))
        return angles[:count], radii[:count]


def _series(x: Tensor, *coefficients: float | Tensor) -> Tensor:
    """1 + c1 x + c2 x² + ..."""
    total = torch.zeros_like(x)
    for coefficient in reversed(coefficients):
        total = (total + coefficient) * x
    return total + 1


@dataclass(frozen=True, eq=False)
class Camera:
    """Intrinsics in pixels and a pose. Raises `InputError` for values that no camera has."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    world_from_camera: np.ndarray  # (4, 4) float64
    lens: Lens = field(default_factory=Lens)

    def __post_init__(self) -> None:
        for name in ("width", "height"):
            size = getattr(self, name)
            if not 1 <= size <= limits.MAX_PIXELS or size != int(size):
                raise InputError(f"the {name} must be a whole number of pixels, at least 1, not {size}")
            object.__setattr__(self, name, int(size))
        limits.check_pixels(self.width, self.height, "the camera")
        for name in ("fx", "fy", "cx", "cy"):
            object.__setattr__(self, name, float(getattr(self, name)))
        if not (1e-6 < self.fx < 1e12 and 1e-6 < self.fy < 1e12):
            raise InputError(f"the focal lengths must be positive and finite, not {self.fx} and {self.fy}")
        if not (abs(self.cx) < 1e12 and abs(self.cy) < 1e12):
            raise InputError(f"the principal point must be finite, not ({self.cx}, {self.cy})")
        pose = np.array(self.world_from_camera, dtype=np.float64)
        if pose.shape != (4, 4) or not np.isfinite(pose).all():
            raise InputError("the pose must be a 4 × 4 matrix with no NaN or infinity")
        rotation = pose[:3, :3].clip(-2, 2)
        if np.abs(rotation.T @ rotation - np.eye(3)).max() > 1e-3 or np.linalg.det(rotation) < 0:
            raise InputError("the pose's upper 3 × 3 block must be a rotation")
        object.__setattr__(self, "world_from_camera", pose)

    @classmethod
    def look_at(
        cls,
        position: ArrayLike,
        target: ArrayLike,
        up: ArrayLike,
        width: int,
        height: int,
        fov_y_degrees: float,
    ) -> Self:
        """A pinhole camera at `position` with `target` in the middle of its picture."""
        forward = np.asarray(target, np.float64) - np.asarray(position, np.float64)
        if not forward.any() or not 0 < fov_y_degrees < 180:
            raise InputError("a camera needs a target away from itself and a field of view within 0 to 180°")
        forward /= np.linalg.norm(forward)
        right = np.cross(forward, np.asarray(up, np.float64))
        if np.linalg.norm(right) < 1e-9:  # looking straight up or down: any roll will do
            right = np.cross(forward, np.eye(3)[np.abs(forward).argmin()])
        right /= np.linalg.norm(right)
        pose = np.eye(4)
        pose[:3] = np.column_stack([right, np.cross(forward, right), forward, np.asarray(position)])
        focal = height / 2 / math.tan(math.radians(fov_y_degrees) / 2)
        return cls(width, height, focal, focal, width / 2, height / 2, pose)

    @property
    def position(self) -> np.ndarray:
        return self.world_from_camera[:3, 3]

    @property
    def camera_from_world(self) -> np.ndarray:
        inverse = np.eye(4)
        inverse[:3, :3] = self.world_from_camera[:3, :3].T
        inverse[:3, 3] = -inverse[:3, :3] @ self.position
        return inverse

    @property
    def intrinsics(self) -> tuple[int, int, float, float, float, float, Lens]:
        """Everything but the pose, as a key for caches."""
        return self.width, self.height, self.fx, self.fy, self.cx, self.cy, self.lens

    def resized(self, width: int, height: int) -> Self:
        """The same picture on another number of pixels."""
        x, y = width / self.width, height / self.height
        fx, fy, cx, cy = self.fx * x, self.fy * y, self.cx * x, self.cy * y
        return replace(self, width=width, height=height, fx=fx, fy=fy, cx=cx, cy=cy)

    def cropped(self, left: int, top: int, width: int, height: int) -> Self:
        return replace(self, width=width, height=height, cx=self.cx - left, cy=self.cy - top)

    def pixel_centres(self, device: torch.device | str | None = None) -> Tensor:
        """(H, W, 2) float32, as (x, y)."""
        x, y = (torch.arange(n, dtype=torch.float32, device=device) + 0.5 for n in (self.width, self.height))
        return torch.stack(torch.meshgrid(x, y, indexing="xy"), -1)

    def directions(self, pixels: Tensor) -> Tensor:
        """(..., 2) pixel coordinates to (..., 3) directions in the camera's frame, with z = 1."""
        xy = self.lens.undistort(self._normalised(pixels))
        return torch.cat([xy, torch.ones_like(xy[..., :1])], -1)

    def covers(self, pixels: Tensor) -> Tensor:
        """(...,) bool: whether each pixel has a ray. The corners of a wide fisheye have none."""
        return self.lens.covers(self._normalised(pixels))

    def contains(self, pixels: Tensor) -> Tensor:
        """(...,) bool: whether each pixel coordinate lies within the picture."""
        return ((pixels >= 0) & (pixels < pixels.new_tensor([self.width, self.height]))).all(-1)

    def depths_in_view(self, points: Tensor) -> Tensor:
        """The depths of those of the (N, 3) world points that land in the picture, hidden or not."""
        pixels, depths = self.project(points)
        return depths[self.contains(pixels) & (depths > 0)]

    def rays(self, device: torch.device | str | None = None) -> tuple[Tensor, Tensor]:
        """World-frame origins and directions, each (H, W, 3) float32. A step of 1 is a depth of 1."""
        if self.lens.kind == "pinhole":
            local = self.directions(self.pixel_centres(device))
        else:
            local = _undistorted_grid(*self.intrinsics).to(device)
        pose = local.new_tensor(self.world_from_camera)
        return pose[:3, 3].expand_as(local).contiguous(), local @ pose[:3, :3].T

    def project(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """(N, 3) world points to pixels (N, 2) and depths (N,).

        Points behind the camera get finite pixels that mean nothing. Those wider than the lens reaches land
        far outside the picture, where the bare polynomial would fold them back in.
        """
        pose = points.new_tensor(self.camera_from_world)
        local = points @ pose[:3, :3].T + pose[:3, 3]
        depth = local[..., 2]
        xy = local[..., :2] / depth.abs().clamp_min(1e-9)[..., None]
        if self.lens.kind != "pinhole":
            reached = xy.detach().norm(dim=-1, keepdim=True) <= self.lens.max_radius
            xy = torch.where(reached, self.lens.distort(xy * reached), xy * 1e3)
        return xy * xy.new_tensor([self.fx, self.fy]) + xy.new_tensor([self.cx, self.cy]), depth

    def to_dict(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in ("width", "height", "fx", "fy", "cx", "cy")},
            "world_from_camera": self.world_from_camera.tolist(),
            "lens": {"kind": self.lens.kind, "coefficients": list(self.lens.coefficients)},
        }

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        try:
            return cls(**{**values, "lens": Lens(**values.get("lens", {}))})
        except (TypeError, ValueError, OverflowError, RuntimeError) as error:
            raise InputError(f"a stored camera is damaged: {error}") from error

    def _normalised(self, pixels: Tensor) -> Tensor:
        pixels = pixels if pixels.is_floating_point() else pixels.float()
        return (pixels - pixels.new_tensor([self.cx, self.cy])) / pixels.new_tensor([self.fx, self.fy])


@lru_cache(maxsize=4)
def _undistorted_grid(
    width: int, height: int, fx: float, fy: float, cx: float, cy: float, lens: Lens
) -> Tensor:
    camera = Camera(width, height, fx, fy, cx, cy, np.eye(4), lens)
    return torch.cat([camera.directions(rows) for rows in camera.pixel_centres("cpu").split(64)])


def fitted(camera: Camera, longest_side: float) -> Camera:
    """The same view with no side longer than this."""
    factor = min(1.0, longest_side / max(camera.width, camera.height))
    return camera.resized(max(1, round(factor * camera.width)), max(1, round(factor * camera.height)))
