"""Keeps near Gaussians out of the sky. With few photos they would paint it, and veil the views between."""

import torch
from scipy import ndimage
from torch import Tensor

from recon.data.scene import Scene
from recon.matching.plates import Plate, plate_of, sample
from recon.matching.sky import sky_of
from recon.points.recipe import Recipe


class OpenSky:
    def __init__(self, scene: Scene, recipe: Recipe) -> None:
        self._nearest = recipe.nearest_sky
        self._angles: dict[Plate, Tensor] = {}  # (1, H, W): from each pixel to the sky
        for view in scene.train:
            plate = plate_of(view, recipe.open_sky_side)
            sky = sky_of(plate, torch.tensor(scene.up, dtype=torch.float32))
            if sky.float().mean() > recipe.least_sky:
                pixels = torch.from_numpy(ndimage.distance_transform_edt(~sky.numpy())).float()
                self._angles[plate] = pixels[None] / plate.camera.fx

    def distances(self, means: Tensor) -> Tensor:
        """(N,): how far each point is from the space that some photo sees the sky through."""
        distances = torch.full_like(means[:, 0], torch.inf)
        for plate, angles in self._angles.items():
            places, inside, inverse = plate.locate(means)
            across = sample(angles.to(means), places)[0] / inverse
            distances = distances.minimum(across.where(inside & (inverse * self._nearest > 1), torch.inf))
        return distances
