"""A generated town of any size, and a flight over it. A lot is one unit wide, and z is up."""

import json
import math
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

ALTITUDE, SPACING, TILT = 3.0, 0.8, math.radians(20)
FOCAL = 0.87  # in widths
TALLEST = 0.7
SAMPLES = 2  # along a pixel's side
POINTS_A_PHOTO, POINT_NOISE = 20, 0.01
TABLE = np.random.default_rng(0).random((509, 509, 6), np.float32)


def _drawn(cells: np.ndarray) -> np.ndarray:
    """(N, 6): the random numbers of (N, 2) squares."""
    x, y = (np.floor(cells).astype(int) % len(TABLE)).T
    return TABLE[x, y]


def _trace(origin: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points that the rays hit, and their colours."""
    nearest, faces = -origin[2] / directions[:, 2], np.full(len(directions), -1)
    for height in np.linspace(0, TALLEST, 4):  # the lots that a ray passes on its way down
        lots = np.floor(origin[:2] + directions[:, :2] * (height - origin[2]) / directions[:, 2:])
        sizes = _drawn(lots)
        low = np.column_stack([lots + 0.3 - 0.12 * sizes[:, :2], np.zeros(len(lots))])
        high = np.column_stack([lots + 0.7 + 0.12 * sizes[:, :2], TALLEST * (0.2 + 0.8 * sizes[:, 2])])
        first, second = (low - origin) / directions, (high - origin) / directions
        entries = np.minimum(first, second)
        hit = entries.max(1) < np.minimum(np.maximum(first, second).min(1), nearest)
        nearest[hit], faces[hit] = entries[hit].max(1), entries[hit].argmax(1)
    points = origin + nearest[:, None] * directions
    ground, waves = points[:, :2], np.sin(2 * np.pi * points * (3, 3, 4))
    is_street = (np.abs(ground % 1 - 0.5) > 0.4).any(1, keepdims=True)
    land = np.where(is_street, 0.3, (0.2, 0.4, 0.15)) + 0.25 * _drawn(4 * ground)[:, :3]
    shade = np.array([0.55, 0.75, 1.0])[faces] * (0.9 + 0.05 * waves.sum(1))
    houses = (0.25 + 0.65 * _drawn(ground)[:, 3:]) * shade[:, None]
    return points, np.where(faces[:, None] < 0, land, houses).clip(0, 1)


def write_town(folder: Path, photos: int, width: int = 48) -> None:
    """Photos on a square grid, at the same overlap for any number, and sparse points as from a model."""
    random, height, focal = np.random.default_rng(0), width * 3 // 4, FOCAL * width
    rows, columns = (np.indices((SAMPLES * height, SAMPLES * width)).reshape(2, -1) + 0.5) / SAMPLES
    local = np.column_stack([columns - width / 2, height / 2 - rows, np.full(len(rows), -focal)])
    side, frames, cloud = math.ceil(math.sqrt(photos)) | 1, [], []  # odd, so that test views form no lines
    (folder / "images").mkdir(parents=True)
    for number in range(photos):
        pose = np.eye(4)
        pose[:3, :3] = Rotation.from_euler("xz", [TILT, random.uniform(0, math.tau)]).as_matrix()
        pose[:3, 3] = np.append(SPACING * np.array(divmod(number, side)), ALTITUDE) + random.normal(0, 0.1, 3)
        points, colors = _trace(pose[:3, 3], local @ pose[:3, :3].T)
        pixels = colors.reshape(height, SAMPLES, width, SAMPLES, 3).mean((1, 3))
        name = f"images/{number:05}.png"
        Image.fromarray((255 * pixels).round().astype(np.uint8)).save(folder / name)
        frames.append({"file_path": name, "transform_matrix": pose.tolist()})
        chosen = random.choice(len(points), POINTS_A_PHOTO, replace=False)
        noisy = points[chosen] + random.normal(0, POINT_NOISE, (POINTS_A_PHOTO, 3))
        cloud.append(np.column_stack([noisy, 255 * colors[chosen]]))
    header = ["ply", "format ascii 1.0", f"element vertex {photos * POINTS_A_PHOTO}"]
    header += [f"property float {axis}" for axis in "xyz"]
    header += [*(f"property uchar {name}" for name in ("red", "green", "blue")), "end_header"]
    layout = "%.4f %.4f %.4f %d %d %d"
    np.savetxt(folder / "points.ply", np.concatenate(cloud), layout, header="\n".join(header), comments="")
    lens = {"w": width, "h": height, "fl_x": focal, "fl_y": focal, "cx": width / 2, "cy": height / 2}
    document = lens | {"ply_file_path": "points.ply", "frames": frames}
    (folder / "transforms.json").write_text(json.dumps(document), encoding="utf-8")
