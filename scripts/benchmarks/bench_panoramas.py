"""Trains on ray-traced 360° photos of a room without poses, and on perspective photos with their true poses.

The perspective photos are the six sides of a cube at each panorama's spot, traced directly. They also get
points on the true surface. Every capture is scored on those of the spots that are held out.
"panoramas retraced" has their pixels, with the poses and points that the panoramas gave.
"""

import argparse
import json
import math
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import mean
from unittest import mock

import numpy as np
import torch
from contest import print_header, print_row
from PIL import Image
from scipy.ndimage import map_coordinates
from scipy.spatial.transform import Rotation

from recon import SceneSettings, load_scene, load_settings, train
from recon.data.camera import Camera
from recon.data.photos import read_pixels
from recon.data.scene import Photo, Scene, View
from recon.data.sphere import FACES, Panorama
from recon.demo.scene import TABLE_RADIUS, still_life
from recon.demo.shapes import Box, Lathe, Shape, Sphere, unit
from recon.demo.textures import Texture, plain, rgb
from recon.demo.tracer import Solid, Tracer
from recon.demo.truth import seen_surface, write_cloud
from recon.export.cameras import transforms_json

ROOM = np.array([3.2, 2.8, 1.4])  # half its size
CAPTURES = "perspective", "panoramas", "operator", "operator kept", "panoramas retraced"


def paint(seed: int) -> Texture:
    noise = np.random.default_rng(seed).normal(size=(3, 32, 32, 32)).astype(np.float32)

    def texture(points: np.ndarray) -> np.ndarray:
        def layer(channel: int, grain: float) -> np.ndarray:
            return map_coordinates(noise[channel], grain * points + 0.3, order=1, mode="grid-wrap")

        blots = np.tanh(4 * layer(0, 3.1)) + 0.5 * layer(1, 9.7)
        return (0.6 + 0.2 * np.stack([layer(c, 0.9) + blots for c in range(3)])).clip(0.02, 1.2)

    return texture


def solid(shape: Shape, position: np.ndarray, texture: Texture) -> Solid:
    return Solid(shape, np.array(position, np.float32)[:, None], np.eye(3, dtype=np.float32), texture)


def room() -> list[Solid]:
    walls = [
        solid(Box(tuple(ROOM + 0.1)), sign * (2 * ROOM + 0.1) * axis + (0, 0, ROOM[2] - 0.124), paint(seed))
        for seed, (axis, sign) in enumerate((axis, sign) for axis in np.eye(3) for sign in (-1, 1))
    ]
    return [*walls, *still_life(), solid(Box((0.3, 0.6, 0.9)), np.array([2.9, 1.0, 0.78]), paint(6))]


def operator(pose: np.ndarray, sway: np.ndarray) -> list[Solid]:
    """Behind the camera and under it, with a pole."""
    place, dark = pose[:3, 3] - 0.4 * pose[:3, 2] + sway, plain(rgb("30343c"))
    return [
        solid(Sphere(0.11), place - (0, 0, 0.45), plain(rgb("a8734f"))),
        solid(Lathe(0.12, 0.2, 0.65), place - (0, 0, 1.2), plain(rgb("8f2430"))),
        solid(Lathe(0.02, 0.02, 0.4), pose[:3, 3] - (0, 0, 0.6), dark),
    ]


def walk(count: int, height: int) -> list[Panorama]:
    """Around the table, by hand."""
    random, cameras = np.random.default_rng(0), []
    for angle in np.arange(count) * math.tau / count:
        radius = 1.8 + 0.3 * math.sin(3 * angle)
        place = np.array([radius * math.cos(angle), radius * math.sin(angle), random.normal(1.7, 0.08)])
        ahead = place + np.array([-math.sin(angle), math.cos(angle), 0])
        pose = Camera.look_at(place, ahead, (0, 0, 1), 1, 1, 90).world_from_camera
        pose[:3, :3] @= Rotation.from_rotvec(random.normal(0, (0.02, 0.2, 0.02))).as_matrix()
        cameras.append(Panorama.at(pose, 2 * height, height))
    return cameras


def photograph(tracer: Tracer, camera: Camera) -> Image.Image:
    """With two rays a pixel."""
    pixels = torch.stack([camera.pixel_centres() + offset for offset in (-0.25, 0.25)])
    rays = camera.directions(pixels).numpy().reshape(-1, 3) @ camera.world_from_camera[:3, :3].T
    rays = unit(np.ascontiguousarray(rays.T, np.float32))
    origins = np.repeat(camera.position.astype(np.float32)[:, None], rays.shape[1], 1)
    colors = (1.8 * tracer.radiance(origins, rays, 0)[:3]).clip(0, 1) ** (1 / 2.2)
    picture = colors.T.reshape(2, camera.height, camera.width, 3).mean(0)
    return Image.fromarray((255 * picture + 0.5).astype(np.uint8))


def write_captures(folder: Path, count: int, height: int) -> None:
    tracer = Tracer(still_life(), TABLE_RADIUS, 64)  # its table is lit as if there were no walls
    solids, random, faces = room(), np.random.default_rng(1), []
    for name in CAPTURES[:3]:
        (folder / name).mkdir(parents=True)
    for number, camera in enumerate(walk(count, height)):
        tracer.solids = solids
        photograph(tracer, camera).save(folder / f"panoramas/{number:02}.png")
        for name in FACES:
            file = folder / f"perspective/{number:02}-{name}.png"
            photograph(tracer, camera.face(name)).save(file)
            faces.append(replace(traced_view(file.stem, camera.face(name), file), file=file))
        tracer.solids = [*solids, *operator(camera.world_from_camera, random.normal(0, 0.015, 3))]
        photograph(tracer, camera).save(folder / f"operator/{number:02}.png")
    poses = [view.camera.world_from_camera * (1, -1, -1, 1) for view in faces if int(view.name[:2]) % 8]
    tracer.solids = solids
    write_cloud(seen_surface(tracer, poses, 8, 16, 0.15), folder / "perspective/init.ply")
    document = json.loads(transforms_json(Scene(faces)))
    document["test_filenames"] = [str(view.file) for view in faces if int(view.name[:2]) % 8 == 0]
    (folder / "perspective/transforms.json").write_text(json.dumps(document))


def traced_view(name: str, camera: Camera, file: Path) -> View:
    return View.from_photo(name, camera, Photo(torch.from_numpy(read_pixels(file))))


def score(folder: Path, capture: str, overrides: dict[str, object]) -> None:
    def retraced(view: View) -> View:
        traced = traced_view(
            view.name, view.camera, folder / f"perspective/{view.name.replace('.', '-')}.png"
        )
        return replace(traced, depth_range=view.depth_range)

    def load(settings: SceneSettings) -> Scene:
        scene = load_scene(settings)
        train = list(map(retraced, scene.train)) if capture.endswith("retraced") else scene.train
        return replace(scene, train=train, test=list(map(retraced, scene.test)))

    overrides = overrides | {"scene.path": folder / capture.split()[0]}
    overrides |= {"scene.mask_meaning": "unused"} if capture.endswith("kept") else {}
    start = time.process_time()
    with tempfile.TemporaryDirectory() as output, mock.patch("recon.training.loop.load_scene", load):
        metrics = train(load_settings(None, overrides | {"output": output})).metrics
    assert metrics
    poles = [mean(v["psnr"] for v in metrics["views"] if v["name"].endswith(end)) for end in ("up", "down")]
    scores = (f"{value:.2f}" for value in (metrics["psnr"], metrics["psnr_aligned"], *poles))
    print_row(capture, *scores, f"{time.process_time() - start:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the captures, which are traced if it is new")
    parser.add_argument("--captures", nargs="+", choices=CAPTURES, default=CAPTURES)
    parser.add_argument("--spots", type=int, default=16)
    parser.add_argument("--height", type=int, default=320, help="of a panorama")
    parser.add_argument("--model", choices=("points", "voxel"), default="points")
    parser.add_argument("--steps", type=int, default=1500)
    args = parser.parse_args()
    if not args.folder.exists():
        write_captures(args.folder.absolute(), args.spots, args.height)
    print_header("capture", "psnr", "psnr_aligned", "up", "down", "CPU seconds")
    for capture in args.captures:
        score(args.folder, capture, {"model": args.model, "train.steps": args.steps})


if __name__ == "__main__":
    main()
