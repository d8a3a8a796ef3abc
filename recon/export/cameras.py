"""Training cameras as nerfstudio's transforms.json."""

import json
import os
from dataclasses import replace
from typing import Any

from recon.data.camera import Camera
from recon.data.scene import Scene
from recon.data.sphere import Panorama, with_faces_joined

COEFFICIENTS = {
    "pinhole": (),
    "opencv": ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6"),
    "fisheye": ("k1", "k2", "k3", "k4"),
}


def transforms_json(scene: Scene) -> str:
    """In the input's coordinates, at the size that was trained on. It names the photos by absolute paths."""
    files = {view.name: view.file for view in scene.train}
    cameras = with_faces_joined({view.name: scene.transform.to_input(view.camera) for view in scene.train})
    frames = [
        {"file_path": os.fspath(files.get(name, files.get(f"{name}.front")) or name), **_entries(camera)}
        for name, camera in cameras.items()
    ]
    models = {frame["camera_model"] for frame in frames}
    shared = {"camera_model": models.pop()} if len(models) == 1 else {}  # nerfstudio reads only this one
    return json.dumps({**shared, "frames": frames}, indent=1) + "\n"


def _entries(camera: Camera) -> dict[str, Any]:
    lens = camera.lens
    model = (
        "OPENCV_FISHEYE"
        if lens.kind == "fisheye"
        else "FULL_OPENCV"
        if any(lens.coefficients[5:])
        else "OPENCV"
    )
    if isinstance(camera, Panorama):  # nerfstudio's focal lengths are in pixels to half a turn
        model, camera = "EQUIRECTANGULAR", replace(camera, fx=camera.height, fy=camera.height)
    return {
        "transform_matrix": (camera.world_from_camera * [1, -1, -1, 1]).tolist(),
        **{"w": camera.width, "h": camera.height},
        **{"fl_x": camera.fx, "fl_y": camera.fy, "cx": camera.cx, "cy": camera.cy},
        "camera_model": model,
        **{name: x for name, x in zip(COEFFICIENTS[lens.kind], lens.coefficients, strict=True) if x},
    }
