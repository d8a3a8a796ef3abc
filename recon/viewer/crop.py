"""A box that one tab can move, and whose content it shows and downloads."""

from collections.abc import Hashable
from dataclasses import replace
from itertools import combinations, product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from recon.errors import InputError
from recon.export.paths import level_axes
from recon.export.pipeline import Request, write_export
from recon.export.regions import Box
from recon.field.protocol import Field
from recon.training.out_of_memory import advice_on_memory
from recon.viewer.markup import encodable, paragraph
from recon.viewer.memory import CropState
from recon.viewer.photos import PhotoSet
from recon.viewer.subject import SubjectPanel
from recon.viewer.visitor import Visitor

FIRST_SIZE = 0.6  # in the normalised frame
CORNERS = np.array(list(product([-0.5, 0.5], repeat=3)))
EDGES = np.array([pair for pair in combinations(CORNERS, 2) if np.abs(pair[0] - pair[1]).sum() == 1])
FORMATS = [".html", ".ply", ".spz", ".sog", ".splat", ".glb"]  # each is one file, and the last a mesh
TOO_MUCH = "The export ran out of memory. Keep less with the crop box."
NO_PHOTOS = "The texture is made from renders, which are less sharp than photos. --scene names those."


class CropPanel:
    def __init__(self, visitor: Visitor, photo_set: PhotoSet, subject: SubjectPanel) -> None:
        self._visitor, gui = visitor, visitor.client.gui
        self._photo_set, self._subject = photo_set, subject
        side = float(f"{FIRST_SIZE / visitor.asset.transform.scale:.2g}")
        self._step = 10.0 ** np.floor(np.log10(side / 20))
        with gui.add_folder("Crop and export", expand_by_default=False):
            self._on = gui.add_checkbox("Crop box", False)
            self._size = gui.add_vector3("Size", (side,) * 3, min=(self._step,) * 3, step=self._step)
            self._format = gui.add_dropdown("Format", FORMATS)
            self._upright = gui.add_checkbox("Upright", True)
            gui.add_button("Export").on_click(visitor.once(self._export))
            self._note = gui.add_html("")
        self._on.on_update(visitor.later(self._show_box))
        self._size.on_update(visitor.later(self._show_box))
        self._handle: Any = None
        self._cropped: tuple[Hashable, Field] | None = None

    @property
    def shows_box(self) -> bool:
        return self._handle is not None and self._on.value

    def state(self) -> CropState | None:
        if self._handle is None:
            return None
        parts = np.fmax(self._size.value, self._step), self._handle.position, self._handle.wxyz
        return CropState(self._on.value, *(tuple(part.tolist()) for part in parts))

    def restore(self, state: CropState) -> None:
        self._on.value, self._size.value = state.on, state.size
        self._show_box()
        self._handle.position, self._handle.wxyz = state.position, state.wxyz

    def field(self, stale: bool) -> Field:
        """What the box holds, of the subject or of everything."""
        field, state, box = self._subject.field, (self.state(), self._subject.state()), self._box()
        if box is None:
            self._cropped = None
            return field
        if stale or self._cropped is None or self._cropped[0] != state:
            self._cropped = state, field.only(box.contains(field.positions())).unfilled()
        return self._cropped[1]

    def _box(self) -> Box | None:
        if not self.shows_box:
            return None
        axes = Rotation.from_quat(np.roll(self._handle.wxyz, -1)).as_matrix()
        return Box(np.array(self._handle.position), self._normalised_size(), axes)

    def _normalised_size(self) -> np.ndarray:
        return np.fmax(self._size.value, self._step) * self._visitor.asset.transform.scale

    def _show_box(self, event: Any = None) -> None:
        scene, asset = self._visitor.client.scene, self._visitor.asset
        if self._handle is None:
            axes = np.column_stack([*level_axes(asset.up, asset.opening_view()[0].position), asset.up])
            wxyz = np.roll(Rotation.from_matrix(axes).as_quat(), 1)
            self._handle = scene.add_transform_controls("/crop", 0.2, depth_test=False, wxyz=wxyz)
        self._handle.visible = self._on.value
        edges = EDGES * self._normalised_size()
        scene.add_line_segments("/crop/box", edges, (246, 140, 40), thickness=2, thickness_units="screen")

    def _export(self, event: Any) -> None:
        client, asset, suffix = self._visitor.client, self._visitor.asset, self._format.value
        selection = replace(self._subject.selection(), box=self._box())
        request = Request("mesh" if suffix == ".glb" else "splats", selection, self._upright.value)
        self._note.content = paragraph("Exporting. The picture stands still until it is done.")
        client.flush()
        try:
            with advice_on_memory(TOO_MUCH), TemporaryDirectory() as folder:
                path = Path(folder, "export" + suffix)
                photos = self._photo_set.for_texture() if request.has_texture(path) else None
                exported = write_export(asset, request, path, photos)
                content = path.read_bytes()
        except (InputError, OSError) as error:
            self._note.content = paragraph(str(error))
            return
        client.send_file_download(encodable(asset.title + suffix), content, save_immediately=True)
        self._note.content = paragraph(
            f"Exported {exported.content}, {len(content) / 1e6:.2f} MB", NO_PHOTOS if photos == {} else ""
        )
