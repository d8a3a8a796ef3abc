"""Metashape's (and PhotoScan's) "Export Cameras" XML: world-from-camera matrices with OpenCV's axes."""

import logging
import math
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from recon.data.camera import Camera, Lens
from recon.data.capture import number, rigid_pose
from recon.data.distorted import Size
from recon.data.formats.project import (
    UNDISTORT,
    CameraFile,
    Model,
    Placed,
    numbers,
    read_xml,
    unsupported_lens,
)
from recon.data.lens_fit import brown_lens
from recon.data.sphere import Panorama
from recon.errors import InputError

log = logging.getLogger(__name__)

FISHEYES = ("fisheye", "equidistant_fisheye")
EARTH_RADII = 6.3e6, 6.4e6  # metres
EQUATOR_RADIUS, ECCENTRICITY_SQUARED = 6378137.0, 6.69437999014e-3  # of WGS 84


def _parse(document: Element, source: Path) -> list[Model]:
    """Each component of each chunk has a frame of its own."""
    models = []
    for chunk in document.iter("chunk"):
        sensors = {sensor.get("id"): _calibration(sensor) for sensor in chunk.iterfind("sensors/sensor")}
        components = {part.get("id"): part for part in chunk.iterfind("components/component")}
        groups = {one: group.get("label") for group in chunk.iterfind("cameras/group") for one in group}
        members, slaves = defaultdict(list), 0
        for camera in chunk.iterfind("cameras//camera"):
            if camera.findtext("transform") and camera.get("enabled") not in ("false", "0"):
                members[camera.get("component_id")].append(camera)
            slaves += "master_id" in camera.attrib and not camera.findtext("transform")
        if slaves:
            log.warning(
                f"Skipping {slaves} cameras in {source} that are placed by a rig's offsets. {UNDISTORT}"
            )
        for key, cameras in members.items():
            world, origin = _world(components.get(key, chunk), chunk)
            views = []
            for camera in cameras:
                name = "/".join(filter(None, [groups.get(camera), camera.attrib["label"]]))
                values, orientation = (
                    sensors[camera.get("sensor_id")],
                    int(camera.findtext("orientation") or 1),
                )
                build = partial(_camera, values, world, camera.findtext("transform"))
                views.append(Placed(name, build, orientation, neglected=_neglected(values)))
            models.append(Model(source, views, origin=origin))
    return models


def _world(component: Element, chunk: Element) -> tuple[np.ndarray, tuple[float, ...] | None]:
    """(4, 4), from the cameras' frame to the user's. If that is geocentric, to a level one, and where."""
    world = np.eye(4)
    if (node := next(iter(component.findall("transform") or chunk.findall("transform")), None)) is None:
        return world, None
    for key, part in (("rotation", world[:3, :3]), ("translation", world[:3, 3])):
        if text := node.findtext(key):
            part[:] = numbers(text, part.size, key).reshape(part.shape)
    world[:3, :3] *= float(node.findtext("scale") or 1)
    is_local = chunk.findtext("reference", "LOCAL_CS").startswith("LOCAL_CS")
    if is_local or not EARTH_RADII[0] < np.linalg.norm(world[:3, 3]) < EARTH_RADII[1]:
        return world, None
    latitude, longitude, altitude = _geodetic(*world[:3, 3])
    east = np.array([-math.sin(longitude), math.cos(longitude), 0])
    up = math.cos(latitude) * np.array([east[1], -east[0], 0]) + (0, 0, math.sin(latitude))
    world[:3, :3], world[:3, 3] = np.array([east, np.cross(up, east), up]) @ world[:3, :3], 0
    return world, (math.degrees(latitude), math.degrees(longitude), altitude)


def _geodetic(x: float, y: float, z: float) -> tuple[float, float, float]:
    """Latitude and longitude in radians, and the height above WGS 84's ellipsoid."""
    across, latitude = math.hypot(x, y), 0.0
    for _ in range(6):  # each round gains two digits
        normal = EQUATOR_RADIUS / math.sqrt(1 - ECCENTRICITY_SQUARED * math.sin(latitude) ** 2)
        latitude = math.atan2(z + ECCENTRICITY_SQUARED * normal * math.sin(latitude), across)
    height = across * math.cos(latitude) + z * math.sin(latitude) - EQUATOR_RADIUS**2 / normal
    return latitude, math.atan2(y, x), float(height)


def _calibration(sensor: Element) -> dict[str, str]:
    """The sensor's type and size, and the adjusted calibration, or else the one that it was given."""
    values = {"type": sensor.get("type", "frame")}
    given = sensor.findall("calibration[@class='adjusted']") or sensor.findall("calibration")
    for node in (*sensor.findall("resolution"), *(given[0] if given else ())):
        values |= node.attrib if node.tag == "resolution" else {node.tag: node.text or "0"}
    return values


def _camera(values: dict[str, str], world: np.ndarray, transform: str | None, size: Size) -> Camera:
    pose = rigid_pose(world @ numbers(transform, 16, "transform").reshape(4, 4))
    if values["type"] == "spherical":
        return Panorama.at(pose, *size)
    if values["type"] not in ("frame", *FISHEYES):
        raise unsupported_lens(values["type"])
    width, height = int(values["width"]), int(values["height"])
    cx, cy, p1, p2, *radial = (
        number(values, key) for key in ("cx", "cy", "p1", "p2", "k1", "k2", "k3", "k4")
    )
    if "fx" in values:  # PhotoScan's early files follow OpenCV
        fx, fy = float(values["fx"]), float(values["fy"])
    elif "f" in values:
        fx, fy = float(values["f"]) + number(values, "b1"), float(values["f"])
        cx, cy, p1, p2 = cx + width / 2, cy + height / 2, p2, p1
    else:
        raise InputError("its sensor has no calibration. Optimise the cameras, and export them again.")
    camera = Camera(width, height, fx, fy, cx, cy, pose)
    if values["type"] in FISHEYES:
        return replace(camera, lens=Lens("fisheye", tuple(radial)))
    return replace(camera, lens=brown_lens(camera, tuple(radial), (p1, p2)))


def _neglected(values: dict[str, str]) -> float:
    """Skew, the higher tangential terms, and all of a fisheye's. A fisheye's rim is at its long side."""
    width, height, p1, p2, p3, p4 = (
        number(values, key) for key in ("width", "height", "p1", "p2", "p3", "p4")
    )
    if not (focal := number(values, "f") or number(values, "fy")) or not width:
        return 0.0
    is_fisheye, side = values["type"] in FISHEYES, max(width, height)
    r2 = ((side if is_fisheye else math.hypot(width, height)) / 2 / focal) ** 2
    tangential = 3 * r2 * math.hypot(p1, p2) * abs(is_fisheye + p3 * r2 + p4 * r2**2) * focal
    skew = abs(number(values, "b2") or number(values, "skew")) * height / 2 / focal
    return (skew + tangential) / side


FILE = CameraFile((".xml",), r"<document[^>]*>\s*<chunks?\b", read_xml, _parse)
