"""Choices of views and random numbers. They follow from the seed and the step, so resuming needs no state."""

import hashlib
import math
import struct
from functools import lru_cache
from statistics import mean

import torch

from recon.data.covering import covering_views
from recon.data.scene import View

VIEWS_A_SUBJECT = 16  # more than it takes to cover one subject, or a room


def seed_for(seed: int, purpose: str, number: int = 0) -> int:
    return int.from_bytes(hashlib.blake2b(f"{seed} {purpose} {number}".encode(), digest_size=7).digest())


def generator_for(seed: int, purpose: str, number: int = 0) -> torch.Generator:
    return torch.Generator().manual_seed(seed_for(seed, purpose, number))


def uniform_numbers(seed: int, purpose: str, number: int, count: int) -> list[float]:
    """Up to 32 of them, in [0, 1)."""
    digest = hashlib.blake2b(f"{seed} {purpose} {number}".encode(), digest_size=2 * count).digest()
    return [bits / 2**16 for bits in struct.unpack(f"<{count}H", digest)]


def shuffled_index(seed: int, number: int, count: int) -> int:
    """Item `number` of an endless run of shuffles of range(count)."""
    return _shuffle(seed, number // count, count)[number % count]


@lru_cache(maxsize=4)
def _shuffle(seed: int, epoch: int, count: int) -> list[int]:
    return torch.randperm(count, generator=generator_for(seed, "views", epoch)).tolist()


def subject_pixels(views: list[View]) -> float:
    """How many pixels of a typical photo are not transparent, times the subjects that the capture spans."""
    photos = [view.photo().pixels for view in spread_views(views, 8)]
    pixels = mean(int((p[..., 3] > 0).sum()) if p.shape[2] == 4 else p[..., 0].numel() for p in photos)
    return pixels * max(len(covering_views(views, 1)) / VIEWS_A_SUBJECT, 1)


def spread_views(views: list[View], most: int) -> list[View]:
    """At most `most` of the views, evenly spaced: enough for a typical value, but see `covering_views`."""
    return views[:: math.ceil(len(views) / most)]
