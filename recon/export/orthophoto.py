"""A scene as a map: seen from straight above, on the UTM grid, as a GeoTIFF with a world file."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile
import torch
from scipy import ndimage

from recon.data.camera import Camera
from recon.data.place import place_of
from recon.errors import InputError
from recon.export.asset import Asset
from recon.export.files import staging
from recon.export.pictures import progress, to_bytes
from recon.extras import import_extra
from recon.field.protocol import Field

SURVEY_VIEWS, SURVEY_SIDE = 48, 160
FARTHEST = 3  # typical depths; what lies past that is background, and no part of the map
FARTHEST_IN_A_VIEW = 1.5  # of its own median depth
SMALLEST_ISLAND = 0.02  # of the largest
CELL, GAP = 1 / 30, 3  # of the typical depth; the cells over which the outline of the map closes a gap
FEWEST_VIEWS = 2  # of a cell
SOLID = 0.2  # the alpha from which a pixel is opaque
PIXELS_A_PRIMITIVE = 10  # without cameras
TILE, MOST_PIXELS = 1024, 2**33
PIXEL_SCALE_TAG, TIE_POINT_TAG, KEYS_TAG = 33550, 33922, 34735


@dataclass(frozen=True)
class Sheet:
    """Where the pixels lie, in metres."""

    epsg: int
    west: float
    north: float
    pixel: float
    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width} × {self.height} pixels of {self.pixel:g} m, in EPSG:{self.epsg}"


class Utm:
    """Between a scene's normalised frame and eastings, northings and altitudes in its zone."""

    def __init__(self, asset: Asset) -> None:
        if (place := place_of(asset.transform)) is None:
            raise InputError(
                f"{asset.title} has no place on Earth, which an orthophoto needs. Train on photos with GPS "
                "positions and no poses of their own, or give a splat file that such a run exported."
            )
        zone, is_south = int((place.longitude + 180) // 6) % 60 + 1, place.latitude < 0
        self.epsg = 32600 + 100 * is_south + zone
        self._transform, self._enu = asset.transform, np.array(place.enu_from_file)
        self._projection = import_extra("pyproj", "gps", "An orthophoto").Transformer.from_pipeline(
            "+proj=pipeline +ellps=WGS84 +step +inv +proj=topocentric "
            f"+lat_0={place.latitude!r} +lon_0={place.longitude!r} +h_0={place.altitude!r} "
            f"+step +inv +proj=cart +step +proj=utm +zone={zone} {'+south' * is_south}"
        )
        self.unit = float(np.linalg.norm(self._enu[:, 0])) / asset.transform.scale  # in metres

    def from_scene(self, points: np.ndarray) -> np.ndarray:
        enu = self._transform.to_input(points) @ self._enu[:, :3].T + self._enu[:, 3]
        return np.column_stack(self._projection.transform(*enu.T))

    def to_scene(self, places: np.ndarray) -> np.ndarray:
        enu = np.array(self._projection.transform(*places.T, direction="INVERSE"))
        return self._transform.to_normalised(np.linalg.solve(self._enu[:, :3], enu - self._enu[:, 3:]).T)


@dataclass(frozen=True)
class Cover:
    """The ground that enough views show, in square cells of the UTM grid."""

    cells: np.ndarray  # bool, by easting and then by northing
    corner: np.ndarray  # the least easting and northing
    side: float
    heights: np.ndarray  # the least, the median and the greatest altitude in them

    @classmethod
    def of(cls, views: list[np.ndarray], side: float) -> "Cover":
        """From the (N, 3) places that each view shows."""
        places = np.concatenate(views)
        corner = places[:, :2].min(0) - (GAP + 1) * side

        def numbers(places: np.ndarray) -> tuple[np.ndarray, ...]:
            return tuple(((places[:, :2] - corner) / side).astype(int).T)

        counts = np.zeros(np.max(numbers(places), axis=1) + GAP + 2, np.uint16)
        for view in views:
            counts[numbers(view)] += 1  # once, however many of its places a cell holds
        shown = counts >= min(FEWEST_VIEWS, counts.max())
        filled = ndimage.binary_fill_holes(ndimage.binary_closing(shown, np.ones((3, 3)), GAP))
        islands = ndimage.label(filled)[0]
        areas = np.bincount(islands[filled])
        cells = (areas >= SMALLEST_ISLAND * areas.max())[islands]
        return cls(
            cells, corner, side, np.percentile(places[(cells & shown)[numbers(places)], 2], [0, 50, 100])
        )

    def bounds(self) -> np.ndarray:
        used = np.argwhere(self.cells)
        return self.corner + self.side * np.array([used.min(0), used.max(0) + 1])

    def holds(self, eastings: np.ndarray, northings: np.ndarray) -> np.ndarray:
        """(northings, eastings) bool."""
        columns, rows = (
            ((values - first) / self.side).astype(int).clip(0, count - 1)
            for values, first, count in zip((eastings, northings), self.corner, self.cells.shape, strict=True)
        )
        return self.cells[columns, rows[:, None]]


def world_file(path: Path) -> Path:
    return path.with_suffix(".tfw")


def write_orthophoto(asset: Asset, path: Path, pixel: float | None = None) -> Sheet:
    """A `pixel` is so many metres wide, and by default as wide as one of the photos' on the ground."""
    utm = Utm(asset)
    views, depth, detail = _seen_ground(asset) if asset.cameras else _dense_part(asset.field)
    cover = Cover.of(list(map(utm.from_scene, views)), CELL * depth * utm.unit)
    sheet = _sheet(utm.epsg, cover.bounds(), pixel or float(f"{detail * utm.unit:.2g}"))
    altitudes = utm.from_scene(asset.field.positions().cpu().numpy())[:, 2]
    below_sky = asset.field.only(torch.from_numpy(altitudes <= cover.heights[2] + GAP * cover.side))
    tiles = _tiles(below_sky.unfilled(), utm, sheet, cover)
    # The keys say: projected coordinates, pixels that are areas, and the projection's number.
    keys = (1, 1, 0, 3, 1024, 0, 1, 1, 1025, 0, 1, 1, 3072, 0, 1, sheet.epsg)
    tags = [
        (PIXEL_SCALE_TAG, "d", 3, (sheet.pixel, sheet.pixel, 0), True),
        (TIE_POINT_TAG, "d", 6, (0, 0, 0, sheet.west, sheet.north, 0), True),
        (KEYS_TAG, "H", len(keys), keys, True),
    ]
    first_centre = sheet.west + sheet.pixel / 2, sheet.north - sheet.pixel / 2
    with staging(path.parent, path) as folder:
        tifffile.imwrite(
            folder / path.name,
            tiles,
            shape=(sheet.height, sheet.width, 4),
            dtype=np.uint8,
            tile=(TILE, TILE),
            photometric="rgb",
            extrasamples=["unassalpha"],
            compression="zlib",
            bigtiff=sheet.width * sheet.height > 2**29,
            software="recon",
            metadata=None,
            maxworkers=1,
            extratags=tags,
        )
        lines = (sheet.pixel, 0, 0, -sheet.pixel, *first_centre)
        world_file(folder / path.name).write_text("".join(f"{value:.9f}\n" for value in lines), "ascii")
    return sheet


def _seen_ground(asset: Asset) -> tuple[list[np.ndarray], float, float]:
    """The points that each of some cameras sees, their typical depth, and a photo's pixel's width there."""
    cameras = asset.viewpoints(SURVEY_VIEWS, SURVEY_SIDE)
    depths = [asset.field.render_surface(camera).depth.cpu() for camera in progress(cameras, "Surveying")]
    medians = [float(depth[depth > 0].median()) for depth in depths]  # NaN where a camera sees nothing
    if np.isnan(medians).all():
        return _dense_part(asset.field)
    typical, views = float(np.nanmedian(medians)), []
    for camera, depth, median in zip(cameras, depths, medians, strict=True):
        (origins, directions), limit = camera.rays(), min(FARTHEST * typical, FARTHEST_IN_A_VIEW * median)
        views.append((origins + depth[..., None] * directions)[(depth > 0) & (depth < limit)].numpy())
    return views, typical, typical / float(np.median([camera.fx for camera in asset.cameras.values()]))


def _dense_part(field: Field) -> tuple[list[np.ndarray], float, float]:
    """The same, from the primitives alone."""
    points = field.positions().cpu().numpy()
    distances = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    radius = max(float(np.percentile(distances, 75)), 1e-3)
    detail = radius * math.sqrt(math.pi / (PIXELS_A_PRIMITIVE * len(points)))
    return [points[distances <= FARTHEST * radius]], radius, detail


def _sheet(epsg: int, bounds: np.ndarray, pixel: float) -> Sheet:
    """Its edges are whole multiples of a pixel, so that sheets of one place line up."""
    (west, south), (east, north) = (np.floor(bounds / pixel) + np.array([[0], [1]])).tolist()
    sheet = Sheet(epsg, west * pixel, north * pixel, pixel, int(east - west), int(north - south))
    if sheet.width * sheet.height > MOST_PIXELS:
        raise InputError(
            f"The orthophoto would have {sheet.width:,} × {sheet.height:,} pixels, past the limit of "
            f"{MOST_PIXELS:,}. Raise --pixel-size, or keep less with --bounds."
        )
    return sheet


def _tiles(field: Field, utm: Utm, sheet: Sheet, cover: Cover) -> Iterator[np.ndarray]:
    """(H, W, 4) bytes, row by row. Each is seen from so far up that nothing on it leans by a pixel."""
    ground, distance = cover.heights[1], TILE * (np.ptp(cover.heights) + cover.side) / utm.unit
    corners = [(top, left) for top in range(0, sheet.height, TILE) for left in range(0, sheet.width, TILE)]
    for top, left in progress(corners, "Rendering", "tile"):
        width, height = min(TILE, sheet.width - left), min(TILE, sheet.height - top)
        eastings = sheet.west + (left + 0.5 + np.arange(width)) * sheet.pixel
        northings = sheet.north - (top + 0.5 + np.arange(height)) * sheet.pixel
        if not (covered := cover.holds(eastings, northings)[..., None]).any():
            yield np.zeros((height, width, 4), np.uint8)
            continue
        east, north = eastings.mean(), northings.mean()
        centre, *ends = utm.to_scene(np.array([east, north, ground]) + np.eye(4, 3, -1) * [1, -1, -1])
        axes = (ends - centre).T  # a metre to the right, down the picture, and down
        lengths = np.linalg.norm(axes, axis=0)
        pose = np.eye(4)
        pose[:3, :3] = axes / lengths
        pose[:3, 3] = centre - distance * pose[:3, 2]
        fx, fy = distance / (lengths[:2] * sheet.pixel)
        drawn = field.render(Camera(width, height, fx, fy, width / 2, height / 2, pose), (0.0, 0.0, 0.0))
        alpha = drawn.alpha[..., None]
        yield covered * to_bytes(torch.cat([drawn.color / alpha.clamp_min(1e-3), alpha / SOLID], 2))
