"""Reads depth maps."""

import numpy as np
import torch

from recon.data.capture import DepthFile
from recon.data.photos import open_image
from recon.data.scene import DepthMap


def load_depth(file: DepthFile, scale: float) -> DepthMap:
    with open_image(file.path) as image:
        stored = np.asarray(image, np.float32)
    return DepthMap(torch.from_numpy(np.where(stored < 65535, stored * np.float32(file.unit * scale), 0)))
