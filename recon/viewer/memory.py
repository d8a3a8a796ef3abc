"""What a tab has set up, kept in the browser so that it outlasts a reload and the viewer itself."""

import hashlib
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from pydantic import FiniteFloat, TypeAdapter, ValidationError

from recon.viewer.visitor import Visitor

Vector = tuple[FiniteFloat, FiniteFloat, FiniteFloat]  # in the normalised frame, unless it says otherwise


@dataclass(frozen=True)
class MoveState:
    up: str
    is_walking: bool


@dataclass(frozen=True)
class Pick:
    place: Vector
    keeps: bool


@dataclass(frozen=True)
class SubjectState:
    on: bool
    picks: tuple[Pick, ...]


@dataclass(frozen=True)
class CropState:
    on: bool
    size: Vector  # in the input's units
    position: Vector
    wxyz: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]


@dataclass(frozen=True)
class Key:
    position: Vector
    target: Vector
    up: Vector


@dataclass(frozen=True)
class RouteState:
    keys: tuple[Key, ...]
    seconds: FiniteFloat


@dataclass(frozen=True)
class TabState:
    moves: MoveState
    subject: SubjectState
    crop: CropState | None
    route: RouteState


AS_JSON = TypeAdapter(TabState)


class Memory:
    """One state for each scene, which is known by its name and its frame."""

    def __init__(self, visitor: Visitor, restore: Callable[[TabState], None]) -> None:
        self._visitor, self._restore, asset = visitor, restore, visitor.asset
        frame = [f"{number:.6g}" for number in (*asset.transform.centre, asset.transform.scale)]
        self._key = "recon " + hashlib.sha256(ascii([asset.title, frame]).encode()).hexdigest()[:16]
        self._is_recalled = False
        self._kept: TabState | None = None
        threading.Thread(target=self._ask, daemon=True).start()  # a busy tab must not hold up training

    def keep(self, state: TabState) -> None:
        if self._is_recalled and state != self._kept:
            self._visitor.client.local_storage.set_item(self._key, AS_JSON.dump_json(state).decode())
            self._kept = state

    def _ask(self) -> None:
        with suppress(RuntimeError):  # the tab has closed, or its browser stores nothing
            text = self._visitor.client.local_storage.get_item(self._key)
            self._visitor.tasks.append(lambda: self._recall(text))

    def _recall(self, text: str | None) -> None:
        self._is_recalled = True
        with suppress(ValidationError):  # there is none, or it is another release's
            self._restore(AS_JSON.validate_json(text or ""))
