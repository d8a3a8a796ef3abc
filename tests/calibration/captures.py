"""A speckled ball on a speckled floor, drawn by formula, and the faults that a capture of it can have."""

import math
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

from recon.calibration.optics import COLUMNS, POSE, corrected_camera
from recon.calibration.recipe import RECIPE, SketchSize
from recon.data.camera import Camera
from recon.data.scene import Photo, Points, Scene, View
from recon.export.cameras import transforms_json

RADIUS, FLOOR = 0.22, -0.22
_generator = torch.Generator().manual_seed(0)
WAVES = torch.randn(3, 24, generator=_generator) * torch.linspace(6, 32, 24)
TINTS = 0.03 * (1 + 0.5 * torch.randn(24, 3, generator=_generator))


def color_at(places):
    return 0.45 + (places @ WAVES + torch.arange(24)).sin() @ TINTS


def surface(camera):
    origins, directions = camera.rays()
    directions = torch.nn.functional.normalize(directions, dim=2)
    along = -(origins * directions).sum(2, keepdim=True)
    inside = RADIUS**2 - (origins + along * directions).square().sum(2, keepdim=True)
    to_floor = (FLOOR - origins[..., 2:]) / directions[..., 2:]
    return origins + torch.where(inside > 0, along - inside.clamp(min=0).sqrt(), to_floor) * directions


def view_of(name, camera, gain=1.0):
    pixels = (255 * gain * color_at(surface(camera))).round().clamp(0, 255).byte()
    return View.from_photo(name, camera, Photo(pixels))


def camera_at(turns, size=96):
    angle, height = 2 * math.pi * turns, 0.8 + 0.1 * math.sin(10 * math.pi * turns)
    across = math.sqrt(1 - height**2)
    position = across * math.cos(angle), across * math.sin(angle), height
    return Camera.look_at(position, (0, 0, 0), (0, 0, 1), size, size, 50)


@cache
def sound_scene(views=16):
    train = [view_of(f"photo {n}", camera_at(n / views)) for n in range(views)]
    places = torch.cat([surface(view.camera)[::8, ::8].flatten(0, 1) for view in train])
    return Scene(train, [view_of("new", camera_at(0.53))], Points(places, color_at(places)))


def with_photos(scene, edit):
    """`edit` gets each training view's number, its camera and a copy of its pixels, and returns new ones."""
    photos = (edit(n, view.camera, view.photo().pixels.clone()) for n, view in enumerate(scene.train))
    pairs = zip(scene.train, photos, strict=True)
    return replace(scene, train=[View.from_photo(v.name, v.camera, Photo(p.byte())) for v, p in pairs])


def written(scene, folder):
    views = [replace(view, file=folder / f"{n:02}.png") for n, view in enumerate(scene.train)]
    for view in views:
        Image.fromarray(view.photo().pixels.numpy()).save(view.file)
    (folder / "transforms.json").write_text(transforms_json(Scene(views)))
    return folder


def shrink_survey(monkeypatch):
    small = replace(
        RECIPE,
        quick=replace(RECIPE.quick, tracks=1500),
        thorough=replace(RECIPE.thorough, tracks=2000),
        outlier_sketch=SketchSize(48, 2000, 150, 0),
        polishing_sketch=SketchSize(64, 2000, 200, 0),
        polishing_rounds=3,
    )
    for module in ("survey", "outliers", "polish"):
        monkeypatch.setattr(f"recon.calibration.{module}.RECIPE", small)


def with_cameras(scene, cameras):
    return replace(scene, train=[replace(v, camera=c) for v, c in zip(scene.train, cameras, strict=True)])


def shaken(cameras, zoom=1.0):
    rows = np.zeros((len(cameras), COLUMNS))
    rows[:, POSE] = np.random.default_rng(0).normal(0, 0.01, (len(cameras), 6))
    moved = map(corrected_camera, cameras, rows)
    return [replace(camera, fx=zoom * camera.fx, fy=zoom * camera.fy) for camera in moved]


def degrees_apart(cameras, others):
    """Up to a shared turn."""
    ours, theirs = (
        Rotation.from_matrix([c.world_from_camera[:3, :3] for c in some]) for some in (cameras, others)
    )
    between = ours * theirs.inv()
    return np.degrees((between * between.mean().inv()).magnitude())
