"""How one tab's camera moves: which way is up, and whether it orbits or walks."""

from dataclasses import replace
from typing import Any

from recon.export.asset import AXES, pivot
from recon.export.paths import is_route
from recon.field.protocol import Field
from recon.viewer.markup import paragraph
from recon.viewer.memory import MoveState
from recon.viewer.visitor import Visitor

AS_FOUND = "As found"
ORBIT, WALK = "Orbit", "Walk and fly"
HOW_TO_WALK = (
    "Drag to look around. W, A, S and D walk, and E and Q fly up and down. Click a place to go nearer."
)


class MovePanel:
    def __init__(self, visitor: Visitor) -> None:
        self._visitor, self._found_up, gui = visitor, visitor.asset.up, visitor.client.gui
        usual = WALK if is_route(list(visitor.asset.cameras.values())) else ORBIT
        self._up = gui.add_dropdown("Up", [AS_FOUND, *AXES])
        self._way = gui.add_dropdown("Move", [ORBIT, WALK], initial_value=usual)
        self._hint = gui.add_html("")
        self._up.on_update(visitor.later(self._follow))
        self._way.on_update(visitor.later(self._follow))
        self._followed: MoveState | None = None
        self._follow()

    def state(self) -> MoveState:
        return MoveState(self._up.value, self._way.value == WALK)

    def restore(self, state: MoveState) -> None:
        self._up.value = state.up if state.up in AXES else AS_FOUND
        self._way.value = WALK if state.is_walking else ORBIT
        self._follow()

    def click(self, event: Any, field: Field) -> None:
        """A walker goes half way to the place, and keeps their height."""
        visitor, eye = self._visitor, self._visitor.camera()
        if not visitor.is_walking or eye is None or (place := visitor.place_under(event, field)) is None:
            return
        step, up = (place - eye.position) / 2, visitor.asset.up
        position = eye.position + step - (step @ up) * up
        visitor.look(position, position + eye.world_from_camera[:3, 2])

    def _follow(self, event: Any = None) -> None:
        """A new vertical starts over, and a new way to move goes on from where the camera is."""
        visitor, before, state = self._visitor, self._followed, self.state()
        if state == before:
            return
        self._followed, visitor.is_walking = state, state.is_walking
        self._hint.content = paragraph(HOW_TO_WALK * state.is_walking)
        visitor.asset = replace(visitor.asset, up=AXES.get(state.up, self._found_up))
        camera, target = visitor.asset.opening_view()
        visitor.set_home(camera.position, target)
        if before and before.up == state.up and (eye := visitor.camera()):
            camera, target = eye, pivot(eye)
        visitor.look(camera.position, target)
