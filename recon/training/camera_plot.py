"""A plan and two elevations of the cameras around the initial points, where wrong poses stand out."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from recon.data.camera import Camera
from recon.data.scene import Scene
from recon.training.pictures import PAPER, captioned_grid, font

SIDE = 440
MAX_POINTS = 50_000
MAX_PYRAMIDS = 50  # of each split; more would hide each other
COLORS = {"train": (80, 170, 255), "test": (255, 150, 40)}


def plot_cameras(scene: Scene) -> Image.Image:
    """Each camera is a dot, and some are pyramids that open towards what they see."""
    splits = {"train": scene.train, "test": scene.test}
    poses = np.array([view.camera.world_from_camera for view in scene.train + scene.test])
    points, colors = _colored_points(scene)
    axes = _axes(scene.up, poses[:, :3, 2].mean(0))
    points, positions = points @ axes.T, poses[:, :3, 3] @ axes.T
    shown = np.concatenate([positions, np.percentile(points, [15, 85], axis=0)])
    centre, extent = (shown.min(0) + shown.max(0)) / 2, 1.25 * np.ptp(shown, axis=0).max() or 1.0
    pyramids = [
        (COLORS[split], _pyramid(view.camera, 0.04 * extent) @ axes.T)
        for split, views in splits.items()
        for view in _thinned(views, MAX_PYRAMIDS)
    ]

    def draw(across: int, upward: int) -> Image.Image:
        def to_pixels(xyz: np.ndarray) -> np.ndarray:
            return (0.5 + (xyz - centre)[:, [across, upward]] * [1, -1] / extent) * SIDE

        canvas = np.full((SIDE, SIDE, 3), PAPER, np.uint8)
        pixels = to_pixels(points)
        inside = ((pixels >= 0) & (pixels < SIDE)).all(1)
        x, y = pixels[inside].astype(int).T
        canvas[y, x] = colors[inside]
        image = Image.fromarray(canvas)
        pen = ImageDraw.Draw(image)
        for color, shape in pyramids:
            pen.line(to_pixels(shape).flatten().tolist(), color)
        for index, (left, top) in enumerate(to_pixels(positions) - 1):
            pen.rectangle(
                (left, top, left + 2, top + 2), COLORS["train" if index < len(scene.train) else "test"]
            )
        return image

    sheet = captioned_grid(
        {"from above": draw(0, 1), "from behind": draw(0, 2), "from the side": draw(1, 2)}, 3
    )
    for line, (split, count) in enumerate([("test", len(scene.test)), ("train", len(scene.train))], 1):
        ImageDraw.Draw(sheet).text((4, sheet.height - 18 * line), f"{count} {split}", COLORS[split], font())
    return sheet


def _thinned(items: Any, limit: int) -> Any:
    return items[:: max(1, -(-len(items) // limit))]


def _colored_points(scene: Scene) -> tuple[np.ndarray, np.ndarray]:
    """Without points, the one that the cameras look at. Dark colours are lifted off the background."""
    if scene.points is None:
        return np.zeros((1, 3)), np.full((1, 3), 255, np.uint8)
    positions = _thinned(scene.points.positions, MAX_POINTS).numpy()
    colors = scene.points.colors
    shades = np.full(positions.shape, 0.6) if colors is None else _thinned(colors, MAX_POINTS).numpy()
    return positions, (60 + 195 * shades.clip(0, 1)).astype(np.uint8)


def _axes(up: np.ndarray, gaze: np.ndarray) -> np.ndarray:
    """Rows: right, forward and up, where forward is the way that the cameras mostly face."""
    right = np.cross(gaze, up)
    if np.linalg.norm(right) < 1e-6:
        right = np.cross(np.eye(3)[np.abs(up).argmin()], up)
    right /= np.linalg.norm(right)
    return np.stack([right, np.cross(up, right), up])


def _pyramid(camera: Camera, depth: float) -> np.ndarray:
    """One polyline over all eight edges."""
    pixels = np.array([[0, 0], [camera.width, 0], [camera.width, camera.height], [0, camera.height]])
    slopes = ((pixels - [camera.cx, camera.cy]) / [camera.fx, camera.fy]).clip(-1.5, 1.5)
    corners = np.vstack([np.column_stack([slopes, np.ones(4)]) * depth, np.zeros(3)])
    return corners[[4, 0, 1, 4, 2, 3, 4, 1, 2, 3, 0]] @ camera.world_from_camera[:3, :3].T + camera.position
