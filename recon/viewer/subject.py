"""The subject alone in one tab, where a click chooses another object or removes one."""

from typing import Any

from torch import Tensor

from recon.data.camera import Camera
from recon.errors import InputError
from recon.export.selection import Selection, selected
from recon.field.protocol import Field, Rendering
from recon.training.out_of_memory import advice_on_memory
from recon.viewer.markup import paragraph
from recon.viewer.memory import Pick, SubjectState
from recon.viewer.visitor import Visitor

NOTHING, CHOOSES, REMOVES = "Does nothing", "Chooses an object", "Removes an object"
FAINT = 0.25  # how strongly the rest of the scene shows while objects can be clicked
TOO_MUCH = "Finding the subject ran out of memory. Use the crop box."


class SubjectPanel:
    def __init__(self, visitor: Visitor) -> None:
        self._visitor, gui = visitor, visitor.client.gui
        with gui.add_folder("Subject", expand_by_default=False, visible=bool(visitor.asset.cameras)):
            self._on = gui.add_checkbox("Subject only", False)
            self._effect = gui.add_dropdown("A click", [NOTHING, CHOOSES, REMOVES], disabled=True)
            self._undo = gui.add_button("Undo the last click", disabled=True)
            self._note = gui.add_html("")
        self._on.on_update(visitor.later(lambda _: self._find(self._state.picks)))
        self._undo.on_click(visitor.later(lambda _: self._find(self._state.picks[:-1])))
        self._state = SubjectState(False, ())
        self._found: Field | None = None  # a copy, which training leaves behind

    @property
    def field(self) -> Field:
        return self._visitor.asset.field if self._found is None else self._found

    @property
    def wants_clicks(self) -> bool:
        return self._state.on and self._effect.value != NOTHING

    def state(self) -> SubjectState:
        return self._state

    def restore(self, state: SubjectState) -> None:
        self._on.value = state.on and bool(self._visitor.asset.cameras)
        self._find(state.picks)

    def selection(self) -> Selection:
        if not self._state.on:
            return Selection()
        keep, remove = (
            tuple(p.place for p in self._state.picks if p.keeps == side) for side in (True, False)
        )
        return Selection(subject=True, keep=keep, remove=remove)

    def in_its_place(self, seen: Rendering, camera: Camera) -> Tensor:
        """The colours, with what could be clicked showing faintly behind them."""
        if not self.wants_clicks:
            return seen.color
        asset = self._visitor.asset
        rest = asset.field.render(camera, asset.background).color - seen.color.new_tensor(asset.background)
        return seen.color + FAINT * (1 - seen.alpha[..., None]) * rest

    def click(self, event: Any) -> None:
        for field in (self.field, self._visitor.asset.field):  # in the order that they are shown
            if (place := self._visitor.place_under(event, field)) is not None:
                self._find((*self._state.picks, Pick(tuple(place.tolist()), self._effect.value == CHOOSES)))
                return
        self._note.content = paragraph("That click met no surface.")

    def _find(self, picks: tuple[Pick, ...]) -> None:
        if (state := SubjectState(self._on.value, picks)) == self._state:
            return
        self._state, self._found = state, None
        self._effect.disabled, self._undo.disabled = not state.on, not (state.on and picks)
        if not state.on:
            self._note.content = ""
            return
        self._note.content = paragraph("Finding the subject. The picture stands still until it is done.")
        self._visitor.client.flush()
        asset = self._visitor.asset
        try:
            with advice_on_memory(TOO_MUCH):
                self._found = found = selected(asset, self.selection()).field
        except (InputError, OSError) as error:
            self._note.content = paragraph(str(error))
            return
        self._note.content = paragraph(
            f"{found.primitives:,} of {asset.field.primitives:,} {found.primitive_name}"
        )
