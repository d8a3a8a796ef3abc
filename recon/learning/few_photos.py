"""Where a capture has too few photos to pin its surfaces down. A long walk may have few of every spot."""

from typing import NamedTuple, Self

import numpy as np
from scipy.spatial import KDTree

from recon.data.covering import targets, typical_depths
from recon.data.scene import View

WITNESSES = 12, 32  # photos are scarce up to the first of each pair, and plenty from the second
COMPANY = 4, 7
NEAR = 0.5  # about 30°, as the subject sees it
FARTHEST = 3.0  # in a photo's own depths; from further away, its subject is too small to count


class Coverage(NamedTuple):
    """Counts for each view, which include itself."""

    witnesses: np.ndarray  # the photos that show what it looks at
    company: np.ndarray  # the cameras near a typical one of those

    @classmethod
    def of(cls, views: list[View]) -> Self:
        cameras, depths = [view.camera for view in views], typical_depths(views)
        positions, spots = np.array([camera.position for camera in cameras]), targets(cameras, depths)
        turns = np.array([camera.world_from_camera[:3, :3] for camera in cameras])
        slopes = np.array([(camera.width / camera.fx, camera.height / camera.fy) for camera in cameras]) / 2
        tree, witnesses, company = KDTree(positions), [], []
        neighbours = tree.query_ball_point(positions, NEAR, return_length=True)
        for spot, depth in zip(spots, depths, strict=True):
            near = np.array(tree.query_ball_point(spot, FARTHEST * depth))
            local = np.einsum("ni,nij->nj", spot - positions[near], turns[near])
            showing = near[(np.abs(local[:, :2]) < slopes[near] * local[:, 2:]).all(1)]
            witnesses.append(len(showing))
            company.append(np.median(neighbours[showing]))
        return cls(np.array(witnesses), np.array(company))

    @property
    def scarcity(self) -> np.ndarray:
        """From 0 to 1. A dozen photos are few around a garden, and enough in front of a door."""
        by_witnesses = np.interp(np.log(self.witnesses), np.log(WITNESSES), (1, 0))
        return np.minimum(by_witnesses, np.interp(self.company, COMPANY, (1, 0)))


def are_few(views: list[View]) -> bool:
    """At a typical spot: few enough to leave places that no photo shows."""
    return bool(np.median(Coverage.of(views).witnesses) < WITNESSES[1])
