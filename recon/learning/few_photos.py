"""Whether a scene has too few photos to pin its surfaces down."""

import math

import numpy as np
from scipy.spatial.distance import cdist

from recon.data.scene import View
from recon.learning.schedule import ramp

VIEWS = 12, 32  # photos are scarce up to the first of each pair, and plenty from the second
COMPANY = 4, 7  # cameras near a typical one, itself included
NEAR = 0.5  # about 30°, as the subject sees it


def are_few(views: list[View]) -> bool:
    """Few enough to leave places that no photo shows."""
    return len(views) < VIEWS[1]


def are_a_handful(views: list[View]) -> bool:
    """Too few for training alone to find their surfaces, however close together they are."""
    return len(views) <= VIEWS[0]


def scarcity(views: list[View]) -> float:
    """From 0 to 1. A dozen photos are few around a garden, and enough in front of a door."""
    if not are_few(views):
        return 0.0
    positions = np.array([view.camera.position for view in views])
    company = np.median((cdist(positions, positions) < NEAR).sum(1))
    return 1 - max(ramp(math.log(len(views)), *map(math.log, VIEWS)), ramp(float(company), *COMPANY))
