import os
import signal
from functools import partial

import torch

from recon.points.parts import PRESETS, Parts
from recon.points.strategy import DefaultStrategy
from recon.training.checkpoint import checkpoint_paths
from tests.voxel.recipes import voxel_recipe

SMALL = {
    "points": {"model": "points", "points__max_points": 300, "points__start": "random"},
    "voxel": {"model": "voxel", "voxel__resolution": 32},
}


def use_parts(monkeypatch, **parts):
    """In the place of the point field's default ones."""
    monkeypatch.setitem(PRESETS, "none", lambda job: Parts(**parts))


def shrink_recipes(monkeypatch):
    """Brings densification and upsampling within reach of a few cheap steps."""
    use_parts(monkeypatch, strategy=DefaultStrategy(interval=25))
    voxel = partial(voxel_recipe, coarse_resolution=8, samples=3000)
    monkeypatch.setattr("recon.voxel.coarse.Recipe", voxel)
    monkeypatch.setattr("recon.voxel.learner.Recipe", voxel)


def signal_at(step, number=signal.SIGTERM):
    """A callback that signals this process once `step` steps are done."""
    return lambda state: os.kill(os.getpid(), number) if state.step >= step else None


def newest(folder):
    return next(iter(checkpoint_paths(folder).values()))


def stored(folder):
    return torch.load(newest(folder), weights_only=True)


def leaves(tree, path=""):
    """Nested dicts and lists as one flat dict."""
    if not isinstance(tree, dict | list | tuple):
        return {path: tree}
    items = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {key: leaf for name, branch in items for key, leaf in leaves(branch, f"{path}/{name}").items()}


def differences(first, second):
    """The paths at which two states are not the same to the bit."""
    first, second = leaves(first), leaves(second)

    def same(a, b):
        return torch.equal(a, b) if isinstance(a, torch.Tensor) else a == b

    return sorted(first.keys() ^ second.keys()) or [key for key in first if not same(first[key], second[key])]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
