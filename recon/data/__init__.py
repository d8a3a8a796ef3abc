"""Cameras, scenes, and one reader for each capture format."""

from recon.data.camera import Camera, Lens
from recon.data.loading import load_scene
from recon.data.scene import DepthMap, Photo, Points, Scene, Similarity, View
from recon.data.settings import SceneSettings

__all__ = [
    "Camera",
    "DepthMap",
    "Lens",
    "Photo",
    "Points",
    "Scene",
    "SceneSettings",
    "Similarity",
    "View",
    "load_scene",
]
