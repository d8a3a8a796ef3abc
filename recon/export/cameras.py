"""Training cameras as nerfstudio's transforms.json."""

import json
import os
from typing import Any

from recon.data.camera import Camera
from recon.data.scene import Scene

COEFFICIENTS = {
    "pinhole": (),
    "opencv": ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6"),
    "fisheye": ("k1", "k2", "k3", "k4"),
}


def transforms_json(scene: Scene) -> str:
    """In the input's coordinates, at the size that was trained on. It names the photos by absolute paths."""
    frames = [
        {"file_path": os.fspath(view.file or view.name), **_entries(scene.transform.to_input(view.camera))}
        for view in scene.train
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
    return {
        "transform_matrix": (camera.world_from_camera * [1, -1, -1, 1]).tolist(),
        **{"w": camera.width, "h": camera.height},
        **{"fl_x": camera.fx, "fl_y": camera.fy, "cx": camera.cx, "cy": camera.cy},
        "camera_model": model,
        **{name: x for name, x in zip(COEFFICIENTS[lens.kind], lens.coefficients, strict=True) if x},
    }
