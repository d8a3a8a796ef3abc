"""What the readers of photogrammetry tools' projects share: finding the camera file and its photos."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import compress, starmap, takewhile
from operator import eq
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import torch

from recon.data import limits
from recon.data.camera import Camera
from recon.data.capture import ESTIMATE, Capture, Shot, blaming, report_missing, rigid_pose, some
from recon.data.distorted import Size
from recon.data.files import PHOTO_SUFFIXES, entries, folded, photo_folders, photos_in, portable
from recon.data.orientation import QUARTER_TURNS, turned
from recon.data.photos import read_header, read_orientation, same_shape
from recon.data.pieces import joined
from recon.data.scene import Points
from recon.errors import InputError

log = logging.getLogger(__name__)

HEAD_BYTES = 2**16
NOT_PHOTOS = re.compile("mask|depth|confidence|normal|thumb|undistort", re.IGNORECASE)
# What lens terms that `Camera` lacks may move a pixel by, as shares of the long side.
NEGLIGIBLE, MOST_NEGLECTED = 0.5 / 1600, 4 / 1600
UNDISTORT = "Export the cameras in COLMAP's format, with undistorted photos."


@dataclass(frozen=True, eq=False)
class Placed:
    """A photo that a tool has placed."""

    name: str  # a label, or a path on some machine
    camera: Callable[[Size], Camera]  # given the photo's size, which some formats do not state
    orientation: int = 1  # EXIF's, of the file that the tool read
    observed: np.ndarray | None = None
    neglected: float = 0.0  # see `NEGLIGIBLE`


@dataclass(frozen=True, eq=False)
class Model:
    """Cameras and points in one frame. A file may hold several."""

    source: Path
    views: list[Placed]
    points: Points | None = None
    notes: list[str] = field(default_factory=list)
    origin: tuple[float, ...] | None = None


@dataclass(frozen=True)
class Signature:
    """A kind of file. Users name their exports as they like, so each is known by how it begins."""

    suffixes: tuple[str, ...]
    pattern: str

    def matches(self, file: Path) -> bool:
        if file.suffix.lower() not in self.suffixes or not os.path.isfile(file):
            return False
        with limits.reading(file), file.open("rb") as stream:
            head = stream.read(HEAD_BYTES).decode("ascii", "ignore").replace("\0", "")
        return bool(re.search(self.pattern, head, re.IGNORECASE))


@dataclass(frozen=True)
class CameraFile(Signature):
    load: Callable[[Path], Any]
    parse: Callable[[Any, Path], list[Model]]
    places: tuple[str, ...] = ()  # where in a project its tool writes it

    def models(self, file: Path) -> list[Model]:
        if not self.matches(file):
            return []
        document = self.load(file)
        with well_formed(file):
            return [model for model in self.parse(document, file) if model.views]

    def read(self, path: Path) -> Capture | None:
        """`path` is such a file, or a folder that has some."""
        files = [path, *entries(path), *(file for place in self.places for file in sorted(path.glob(place)))]
        return read_largest([model for file in files for model in self.models(file)], self.places)


@contextmanager
def well_formed(where: object) -> Iterator[None]:
    """Lets a reader index a document as its format describes it."""
    with blaming(where):
        try:
            yield
        except KeyError as error:
            raise InputError(f"there is no `{error.args[0]}`") from error
        except (TypeError, IndexError, AttributeError) as error:
            raise InputError(f"a value is missing or of the wrong kind ({error})") from error


def read_largest(models: list[Model], places: Sequence[str] = ()) -> Capture | None:
    if not models:
        return None
    model = max(models, key=lambda model: (len(model.views), bool(model.points)))
    source, notes = model.source, list(model.notes)
    limits.check_count(len(model.views), limits.MAX_VIEWS, "cameras", source)
    if others := [f"{other.source} ({len(other.views)})" for other in models if other is not model]:
        notes.append(f"That is the largest model, with {len(model.views)} cameras. Not used: {some(others)}")
    names = [view.name for view in model.views]
    root, photos = locate(names, source, places)
    report_missing(source, names, photos)
    _check_neglected(model)
    shots = [_shot(view, photo, source) for view, photo in zip(model.views, photos, strict=True) if photo]
    present = sum(len(photos_in(folder)) for folder in {shot.photo.parent for shot in shots})
    if len(shots) < present:
        report = log.warning if len(shots) < present / 2 else notes.append
        report(f"{source} places only {len(shots)} of the {present} photos. {ESTIMATE}")
    if not model.points and (clouds := [file for file in entries(root) if file.suffix.lower() == ".ply"]):
        notes.append(f"If {clouds[0]} is in the cameras' coordinates, scene.points starts from it")
    return Capture(root, source, shots, model.points, notes, model.origin)


def _shot(view: Placed, photo: Path, source: Path) -> Shot:
    size = read_header(photo).size
    with well_formed(f"{source}, camera {view.name}"):
        camera = view.camera(size)
    declared = camera.width, camera.height
    if not same_shape(size, declared):  # the pixels were turned since, and the two orientations say how
        before, now = (QUARTER_TURNS.get(tag, 0) for tag in (view.orientation, read_orientation(photo)))
        camera = turned(camera, before - now) if (before - now) % 2 else camera
    return Shot(photo, camera, observed=view.observed)


def _check_neglected(model: Model) -> None:
    worst = max(model.views, key=lambda view: view.neglected)
    facts = (
        f"{model.source}: skew or other lens terms that are not supported move pixels of {worst.name} by "
        f"{worst.neglected:.2%} of its long side. Optimise the cameras without those terms, or export them "
        "in COLMAP's format with undistorted photos."
    )
    if worst.neglected > MOST_NEGLECTED:
        raise InputError(facts)
    if worst.neglected > NEGLIGIBLE:
        log.warning(facts)


def homes(root: Path) -> list[list[Path]]:
    """Where photos may be, each a group of folders: `images` and the like, `root`, and its other folders."""

    def inside(folder: Path) -> list[Path]:
        return [path for path in subfolders(folder) if not NOT_PHOTOS.search(path.name)]

    usual = [*photo_folders(root), root / "input"]
    others = [folder for folder in inside(root) if folder not in usual]
    return [*([folder, *inside(folder)] for folder in usual), [root], others]


def subfolders(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if os.path.isdir(path) and os.access(path, os.R_OK)]


def locate(names: list[str], source: Path, places: Sequence[str]) -> tuple[Path, list[Path | None]]:
    """The capture's folder, and the photos: where the names lead, or else in the first home that has most."""
    whole = Path(os.path.abspath(source))
    project = next((whole.parents[place.count("/")] for place in places if whole.match(place)), None)
    searched = [(source.parent, home) for home in homes(source.parent)]
    if project:
        searched += [(project, home) for home in homes(project)]
    elif not NOT_PHOTOS.search(whole.parent.name):  # an export in a folder of its own
        searched += [(whole.parent.parent, home) for home in homes(whole.parent.parent)[:-1]]
    listed = (source.parent / portable(name) for name in names)
    found = [(project or source.parent, [[path] if os.path.isfile(path) else [] for path in listed])]
    for folder, home in searched:
        if all(found[-1][1]):
            break
        index = defaultdict(list)
        for photo in (photo for part in home for photo in photos_in(part)):
            index[folded(photo.stem)].append(photo)
        found.append((folder, [_namesakes(name, index) for name in names]))
    counts = [sum(map(bool, matches)) for _, matches in found]
    root, matches = next(pair for pair, count in zip(found, counts, strict=True) if 2 * count >= max(counts))
    uses = Counter(photo for photos in matches for photo in photos)
    for name, photos in zip(names, matches, strict=True):
        if len(photos) > 1 or (photos and uses[photos[0]] > 1):
            raise InputError(
                f"{source} does not say which photo goes with which camera named {name} ({some(photos)}). "
                f"Keep only its photos in {root / 'images'}, with a name of its own for each."
            )
    return root, [photos[0] if photos else None for photos in matches]


def _namesakes(name: str, index: Mapping[str, list[Path]]) -> list[Path]:
    """The photos with that stem, and of those the ones that share the most folders and then the suffix."""
    *folders, last = portable(folded(name)).parts or [""]
    stem, suffix = os.path.splitext(last)
    photos = index.get(last, []) + (index.get(stem, []) if suffix in PHOTO_SUFFIXES else [])

    def likeness(photo: Path) -> tuple[int, bool]:
        pairs = zip(folders[::-1], map(folded, photo.parent.parts[::-1]), strict=False)
        return sum(takewhile(bool, starmap(eq, pairs))), folded(photo.name) == last

    best = max(map(likeness, photos), default=None)
    return [photo for photo in photos if likeness(photo) == best]


def read_xml(file: Path) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(limits.read_text(file, limits.MAX_JSON_BYTES).lstrip())
    except ElementTree.ParseError as error:
        raise InputError(f"{file} is not valid XML: {error}. Correct it or export it again.") from error


def numbers(values: Any, count: int, what: str) -> np.ndarray:
    """From a list, or from text with spaces between them."""
    array = np.array(values.split() if isinstance(values, str) else values, dtype=np.float64)
    if array.shape != (count,):
        raise InputError(f"`{what}` must have {count} numbers")
    return array


def pose_at(rotation: np.ndarray, position: np.ndarray) -> np.ndarray:
    """World from camera, given the camera-from-world rotation and the camera's position."""
    return rigid_pose(np.column_stack([rotation.T, position]))


def unsupported_lens(name: object) -> InputError:
    return InputError(f"the lens model {str(name)[:40]} is not supported. {UNDISTORT}")


class Cloud:
    """Points with colours from 0 to 255. A track names the views that see its point."""

    def __init__(
        self, source: Path, positions: Sequence[Any], colors: Sequence[Any], tracks: Sequence[Any] = ()
    ) -> None:
        table = torch.from_numpy(np.hstack([_triples(positions, "position"), _triples(colors, "colour")]))
        table = table.where(table.abs() < 1e30, torch.nan)
        points = Points(table[:, :3].contiguous(), (table[:, 3:] / 255).clamp(0, 1).float())
        points = joined([points], len(points), source)
        tracks = [set(track) for track in compress(tracks, table.isfinite().all(1).tolist())]
        self._rows = defaultdict(list)
        for row, track in enumerate(tracks):
            for view in track:
                self._rows[view].append(row)
        lengths = torch.from_numpy(np.array(list(map(len, tracks)), np.float32)) if self._rows else None
        self.points = replace(points, track_length=lengths) or None

    def seen_by(self, view: object) -> np.ndarray | None:
        return np.array(self._rows.get(view, ()), np.int64) if self._rows else None


def _triples(rows: Sequence[Any], what: str) -> np.ndarray:
    if any(len(row) != 3 for row in rows):
        raise InputError(f"a point's {what} must have 3 numbers")
    return np.array(rows, np.float64).reshape(len(rows), 3)
