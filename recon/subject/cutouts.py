"""Photos with everything but the subject made transparent."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from recon.data.scene import DepthMap, Photo, PhotoCache, Points, Scene, View
from recon.errors import InputError
from recon.field.protocol import State
from recon.learning.stored import stored_tensor

HOST = torch.device("cpu")


@dataclass(frozen=True, eq=False)
class Cutout:
    """Of one view, at a size of its own."""

    bits: Tensor  # (2, H, ⌈W / 8⌉) bytes: the silhouette, and where something else hides it
    width: int

    @classmethod
    def of(cls, silhouette: Tensor, hidden: Tensor) -> Self:
        return cls(torch.from_numpy(np.packbits(np.stack([silhouette, hidden]), 2)), silhouette.shape[1])

    def planes(self, size: tuple[int, ...] | None = None) -> Tensor:
        """(2, H, W) in [0, 1]."""
        planes = torch.from_numpy(np.unpackbits(self.bits.numpy(), 2, self.width)).float()
        return interpolate(planes[None], size, mode="bilinear", antialias=True)[0] if size else planes

    def of_photo(self, photo: Photo) -> Photo:
        silhouette, hidden = self.planes(photo.pixels.shape[:2])
        alpha = silhouette * (photo.pixels[..., 3] if photo.pixels.shape[2] == 4 else 255)
        ignore = hidden > 0 if photo.ignore is None else photo.ignore | (hidden > 0)
        pixels = torch.cat([photo.pixels[..., :3], alpha.round().byte()[..., None]], 2)
        return Photo(pixels, ignore if ignore.any() else None)

    def of_depth(self, depth: DepthMap) -> DepthMap:
        silhouette, hidden = self.planes(depth.values.shape)
        return replace(depth, values=depth.values * ((silhouette > 0.99) & (hidden == 0)))

    def to_state(self) -> State:
        return {"bits": self.bits, "width": self.width}

    @classmethod
    def from_state(cls, state: State) -> Self:
        width = int(state["width"])
        bits = stored_tensor(state, "bits", (2, None, -(-width // 8)), HOST, torch.uint8)
        if not bits.numel():
            raise InputError("a stored silhouette is empty")
        return cls(bits, width)


@dataclass(frozen=True, eq=False)
class Cutouts:
    """Of a scene's views, by name."""

    train: dict[str, Cutout]
    test: dict[str, Cutout]
    seeds: Tensor  # (N, 6): positions and colours, which replace the scene's points
    support: Tensor | None = None  # (4,) float64: the normal and level of the plane that was cut away

    def applied(self, scene: Scene) -> Scene:
        cache = PhotoCache(scene.cache_bytes)
        train, test = (
            [_cut(view, cutouts[view.name], cache) if view.name in cutouts else view for view in views]
            for views, cutouts in ((scene.train, self.train), (scene.test, self.test))
        )
        positions, colors = map(Tensor.contiguous, self.seeds.split(3, 1))
        return replace(scene, train=train, test=test, points=Points(positions, colors))

    def to_state(self) -> State:
        splits = {"train": self.train, "test": self.test}
        stored = {key: {name: one.to_state() for name, one in split.items()} for key, split in splits.items()}
        return stored | {"seeds": self.seeds, "support": self.support}

    @classmethod
    def from_state(cls, state: State) -> Self:
        train, test = (
            {str(name): Cutout.from_state(one) for name, one in state[key].items()}
            for key in ("train", "test")
        )
        seeds = stored_tensor(state, "seeds", (None, 6), HOST)
        if state["support"] is None:
            return cls(train, test, seeds)
        support = stored_tensor(state, "support", (4,), HOST, torch.float64)
        if abs(support[:3].norm() - 1) > 1e-3:
            raise InputError("the stored ground has no unit normal")
        return cls(train, test, seeds, support)


def _cut(view: View, cutout: Cutout, cache: PhotoCache) -> View:
    depth = read = view.depth
    if read is not None:
        depth = partial(cache.get, (view, "depth"), lambda: cutout.of_depth(read()))
    photo = partial(cache.get, view, lambda: cutout.of_photo(view.photo()))
    return replace(view, photo=photo, depth=depth, original=None)
