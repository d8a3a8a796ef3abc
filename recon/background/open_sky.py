"""Keeps near Gaussians out of the sky. With few photos they would paint it, and veil the views between."""

import torch
from scipy import ndimage
from torch import Tensor

from recon.data.sampling import spread_views
from recon.data.scene import Scene
from recon.matching.images import StereoImage, sample, stereo_image
from recon.matching.sky import sky_of

VIEWS = 32  # each costs a pass over the points
SIDE = 150  # of the shrunken photos
LEAST_SKY = 0.02  # of a photo
NEAREST = 3.0  # the depth up to which a ray to the sky meets nothing


class OpenSky:
    def __init__(self, scene: Scene) -> None:
        self._angles: dict[StereoImage, Tensor] = {}  # (1, H, W): from each pixel to the sky
        for view in spread_views(scene.train, VIEWS):
            image = stereo_image(view, SIDE)
            sky = sky_of(image, torch.tensor(scene.up, dtype=torch.float32))
            if sky.float().mean() > LEAST_SKY:
                pixels = torch.from_numpy(ndimage.distance_transform_edt(~sky.numpy())).float()
                self._angles[image] = pixels[None] / image.camera.fx

    def distances(self, means: Tensor) -> Tensor:
        """(N,): how far each point is from the space that some photo sees the sky through."""
        distances = torch.full_like(means[:, 0], torch.inf)
        for image, angles in self._angles.items():
            places, inside, inverse = image.locate(means)
            across = sample(angles.to(means), places)[0] / inverse
            distances = distances.minimum(across.where(inside & (inverse * NEAREST > 1), torch.inf))
        return distances
