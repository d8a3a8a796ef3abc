"""The demo's still life, and its photos in the Blender layout."""

import json
import math
import os
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation
from tqdm import tqdm

from recon.demo import textures
from recon.demo.shapes import Box, Lathe, Shape, Sphere
from recon.demo.textures import Texture, plain, rgb
from recon.demo.tracer import Solid, Tracer
from recon.demo.truth import seen_surface, write_cloud, write_depth

DEFAULT_SIZE = 320
TABLE_RADIUS = 1.16
FIELD_OF_VIEW = math.radians(36)
CAMERA_DISTANCE = 4.0
TARGET = np.array([0.0, 0.0, 0.3])
REFERENCE = "reference.ply"


def _solid(
    shape: Shape,
    position: np.ndarray | tuple[float, float, float],
    texture: Texture,
    turn: Rotation | None = None,
    gloss: float = 0.0,
    metal: bool = False,
) -> Solid:
    rotation = np.eye(3) if turn is None else turn.as_matrix()
    return Solid(
        shape, np.array(position, np.float32)[:, None], rotation.astype(np.float32), texture, gloss, metal
    )


def _turn(tilt: float, heading: float) -> Rotation:
    return Rotation.from_euler("yz", [tilt, heading], degrees=True)


def _globe(x: float, y: float) -> list[Solid]:
    centre, tilt, brass = (x, y, 0.7), _turn(23, 20), plain(textures.GOLD)
    upright = tilt * Rotation.from_euler("x", 90, degrees=True)
    return [
        _solid(Lathe(0.27, 0.22, 0.025), (x, y, 0.025), textures.walnut),
        _solid(Lathe(0.085, 0.02, 0.085), (x, y, 0.135), brass, gloss=0.5, metal=True),
        _solid(Sphere(0.41), centre, textures.planet, tilt, gloss=0.015),
        _solid(Lathe(0.49, 0.49, 0.012, hole_radius=0.455), centre, brass, upright, gloss=0.4, metal=True),
        _solid(Lathe(0.012, 0.012, 0.55), centre, brass, tilt),
    ]


def _books(x: float, y: float) -> list[Solid]:
    solids, height = [], 0.0
    for cover, half_size, heading in [
        ("8f2430", (0.36, 0.25, 0.055), 38),
        ("1f5c48", (0.31, 0.22, 0.045), 58),
    ]:
        texture = textures.book(rgb(cover), half_size)
        solids.append(_solid(Box(half_size), (x, y, height + half_size[2]), texture, _turn(0, heading)))
        height += 2 * half_size[2]
    cube = _solid(Box((0.14, 0.14, 0.14)), (x, y, height + 0.14), textures.puzzle_cube(0.14), _turn(0, 12))
    return [*solids, cube]


def _pencil_mug(x: float, y: float) -> list[Solid]:
    solids = [_solid(Lathe(0.17, 0.17, 0.19, hole_radius=0.145), (x, y, 0.19), textures.chevrons, gloss=0.04)]
    for color, heading, length in [
        ("f2b01e", 20, 0.62),
        ("2a6fd6", 130, 0.56),
        ("d8343c", 205, 0.66),
        ("2f9e5a", 295, 0.53),
    ]:
        turn, paint = _turn(17, heading), plain(rgb(color))
        foot, axis = np.array([x, y, 0.0]), turn.apply([0, 0, 1])
        solids += [
            _solid(Lathe(0.018, 0.018, length / 2), foot + axis * length / 2, paint, turn),
            _solid(Lathe(0.018, 0.0, 0.04), foot + axis * (length + 0.04), plain(rgb("d9ab72")), turn),
        ]
    return solids


def still_life() -> list[Solid]:
    """A tiled table top at z = 0, with z up."""
    return [
        _solid(Lathe(1.07, 1.07, 0.02), (0, 0, -0.02), textures.tiles),
        _solid(Lathe(1.1, TABLE_RADIUS, 0.06), (0, 0, -0.064), textures.walnut),
        *_globe(0.02, 0.36),
        *_books(0.53, -0.3),
        *_pencil_mug(-0.66, 0.02),
        _solid(Sphere(0.2), (-0.24, -0.52, 0.2), plain(rgb("c4121f")), gloss=0.05),
        _solid(Sphere(0.11), (0.12, -0.8, 0.11), plain(rgb("f5cf7a")), gloss=0.8, metal=True),
        _solid(Sphere(0.13), (0.62, 0.52, 0.13), plain(rgb("1747b5")), gloss=0.05),
    ]


def _pose(azimuth: float, elevation: float) -> np.ndarray:
    """World from camera, in Blender's axes, looking at `TARGET`. Azimuth 0 is the front, at -y."""
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_euler("xz", [math.pi / 2 - elevation, azimuth]).as_matrix()
    pose[:3, 3] = TARGET + CAMERA_DISTANCE * pose[:3, 2]
    return pose


def write_demo_scene(
    folder: Path,
    *,
    size: int = DEFAULT_SIZE,
    train_views: int = 60,
    test_views: int = 6,
    depth: Collection[str] = (),
    reference: bool = False,
    solids: list[Solid] | None = None,
) -> None:
    """Ray-traces square RGBA photos into `folder`: training views on a spiral, test views on a ring.

    The splits named in `depth`, "train" or "test", get true depth maps. With `reference`, the surface that
    the training views see goes into `REFERENCE`, as points half a pixel apart. `solids` replace the
    still life.
    """
    low, high = math.sin(math.radians(4)), math.sin(math.radians(72))
    golden_angle = math.pi * (3 - math.sqrt(5))
    splits = {
        "train": [
            _pose(1 + i * golden_angle, math.asin(low + (high - low) * (i + 0.5) / train_views))
            for i in range(train_views)
        ],
        "test": [_pose(math.tau * i / test_views, math.radians(27)) for i in range(test_views)],
    }
    photos = {
        f"{split}/{split}_{i:03}": pose for split, poses in splits.items() for i, pose in enumerate(poses)
    }
    depth_files = {name: f"depth/{Path(name).name}.png" for name in photos if name.startswith(tuple(depth))}
    tracer = Tracer(solids or still_life(), TABLE_RADIUS, floor_texels=min(size, 224))
    focal = size / 2 / math.tan(FIELD_OF_VIEW / 2)

    def shoot(name: str) -> None:
        Image.fromarray(tracer.photograph(photos[name], focal, size)).save(
            folder / f"{name}.png", compress_level=3
        )
        if name in depth_files:
            write_depth(tracer, photos[name], focal, size, folder / depth_files[name])

    folder = Path(folder)
    for name in [*photos, *depth_files.values()]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
        list(tqdm(pool.map(shoot, photos), "Ray-tracing", len(photos), unit="photo", disable=None))
    for split in splits:
        frames = [
            {"file_path": f"./{name}", "transform_matrix": pose.tolist()}
            | ({"depth_file_path": f"./{depth_files[name]}"} if name in depth_files else {})
            for name, pose in photos.items()
            if name.startswith(split)
        ]
        text = json.dumps({"camera_angle_x": FIELD_OF_VIEW, "frames": frames}, indent=1)
        (folder / f"transforms_{split}.json").write_text(text, encoding="utf-8")
    if reference:
        spacing = CAMERA_DISTANCE / focal / 2
        write_cloud(seen_surface(tracer, splits["train"], focal, size, spacing), folder / REFERENCE)
