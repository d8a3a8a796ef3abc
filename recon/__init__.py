"""Radiance fields from posed photos.

Files are in the input's coordinates. Scenes, runs, fields and their cameras are in the scene's normalised
frame, and the `transform` of a scene or a run converts between the two.

Each name is imported on first use, so that `import recon.optim` loads nothing else.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from recon.data import Camera, Scene, SceneSettings, load_scene
    from recon.errors import InputError
    from recon.export.splat_files import load_splats, save_splats
    from recon.field.protocol import Rendering
    from recon.field.surface import Surface
    from recon.points.gaussians import Gaussians
    from recon.points.rasterize import rasterize
    from recon.points.staged.rasterization import rasterization
    from recon.training.loop import TrainingState, train
    from recon.training.run import Run, load_run
    from recon.training.settings import Settings, load_settings
    from recon.voxel import VoxelGrid, march_rays

__version__ = "0.2.0"

__all__ = [
    "Camera",
    "Gaussians",
    "InputError",
    "Rendering",
    "Run",
    "Scene",
    "SceneSettings",
    "Settings",
    "Surface",
    "TrainingState",
    "VoxelGrid",
    "load_run",
    "load_scene",
    "load_settings",
    "load_splats",
    "march_rays",
    "rasterization",
    "rasterize",
    "save_splats",
    "train",
]

_HOMES = {
    "recon.data": ("Camera", "Scene", "SceneSettings", "load_scene"),
    "recon.errors": ("InputError",),
    "recon.export.splat_files": ("load_splats", "save_splats"),
    "recon.field.protocol": ("Rendering",),
    "recon.field.surface": ("Surface",),
    "recon.points": ("Gaussians", "rasterization", "rasterize"),
    "recon.training.loop": ("TrainingState", "train"),
    "recon.training.run": ("Run", "load_run"),
    "recon.training.settings": ("Settings", "load_settings"),
    "recon.voxel": ("VoxelGrid", "march_rays"),
}


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'recon' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
