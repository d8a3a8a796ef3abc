import os
import signal

import torch

from recon.training.checkpoint import checkpoint_paths

SMALL = {
    "points": {"model": "points", "points__max_points": 300, "points__start": "random"},
    "voxel": {"model": "voxel", "voxel__resolution": 20},
}


def signal_at(step, number=signal.SIGTERM):
    """A callback that signals this process once `step` steps are done."""
    return lambda state: os.kill(os.getpid(), number) if state.step == step else None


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
