"""Picks the frames of a slow sequence that are worth solving for. The others are placed against those."""

from itertools import pairwise

import numpy as np

from recon.sfm.graph import Pair, ViewGraph
from recon.sfm.job import announce, counted
from recon.sfm.matching import match

FEWEST_KEYFRAMES = 30  # however little the camera moved
FEATURES, FEWEST_SHARED = 500, 175  # of a frame's best, with the keyframe before it
MOST_SHIFT = 0.3  # of the shared features, over their spread in the picture


def choose_keyframes(graph: ViewGraph) -> list[int]:
    """Each is the last frame that is still near the one before. Photos taken one by one are seldom near."""
    longest_gap = graph.count // FEWEST_KEYFRAMES
    if longest_gap < 2 or graph.job.matching == "exhaustive":
        return list(range(graph.count))
    announce("Choosing keyframes", graph.count - 2)
    keyframes = [0]
    for frame in counted(range(2, graph.count)):
        if frame - keyframes[-1] > longest_gap or not _is_near(graph, keyframes[-1], frame):
            keyframes.append(frame - 1)
    return [*keyframes, graph.count - 1]


def pairs_between(keyframes: list[int], placed: set[int]) -> list[Pair]:
    """Each other frame, and then a keyframe before or after it that is placed."""
    return [
        (frame, keyframe)
        for ends in pairwise(keyframes)
        for frame in range(ends[0] + 1, ends[1])
        for keyframe in ends
        if keyframe in placed
    ]


def _is_near(graph: ViewGraph, first: int, second: int) -> bool:
    one, other = graph.features(first), graph.features(second)
    sides = [max(graph.cameras[i].width, graph.cameras[i].height) for i in (first, second)]
    rows = match(one, other, FEATURES, sides[0])
    if len(rows) < FEWEST_SHARED:
        return False
    here, there = one.points[rows[:, 0]] / sides[0], other.points[rows[:, 1]] / sides[1]
    shift, spread = np.median(np.linalg.norm([here - there, here - np.median(here, 0)], axis=2), axis=1)
    return bool(shift < MOST_SHIFT * spread)
