"""What the program is asked for, and how it says what it is doing."""

import json
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self, TypeVar

Item = TypeVar("Item")
STAGE, STEP = "stage: ", "step"  # lines of its output
ORIGIN_FILE, DOUBTS_FILE = "origin.json", "doubts.json"  # beside the model


@dataclass(frozen=True)
class Source:
    """A photo."""

    name: str
    lens: int  # photos with the same number share intrinsics
    focal: float | None = None  # in pixels, if EXIF tells
    gps: tuple[float, float, float | None] | None = None  # latitude, longitude and altitude
    mask: str | None = None  # in the work folder; features lie where it is not black
    is_panorama: bool = False


@dataclass(frozen=True)
class Job:
    images: str
    work: str
    photos: list[Source]  # in the order in which they were probably taken
    camera_model: str
    matching: str
    threads: int

    @classmethod
    def from_json(cls, line: str) -> Self:
        values = json.loads(line)
        return cls(**values | {"photos": [Source(**photo) for photo in values["photos"]]})


def announce(stage: str, steps: int = 0) -> None:
    print(f"\n{STAGE}{steps} {stage}", file=sys.stderr, flush=True)


def counted(items: Iterable[Item]) -> Iterator[Item]:
    for item in items:
        yield item
        print(f"\n{STEP}", file=sys.stderr, flush=True)
