"""The viewer's panels in headless Chromium. The tests share one viewer and one window."""

import json
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np
import pytest
import torch
import trimesh
from playwright.sync_api import expect

from recon import Scene, TrainingState
from recon.data import Photo, View
from recon.export.pipeline import Exported, Request
from recon.points import PointField
from recon.viewer import crop
from recon.viewer.live import LiveView
from recon.viewer.memory import MoveState, RouteState, SubjectState, TabState
from recon.viewer.page import Viewer
from tests.export.helpers import UP, asset_of, blobs, ring
from tests.viewer.helpers import BLUE, PATIENCE, RED, choose, download, screen, share, stage, visit

WIDTH, HEIGHT = 800, 400
ASIDE = np.array([0, -0.3, 0])  # where the blue ball is; the red one is at the origin
SHELL = trimesh.creation.icosphere(2).vertices
FIELD = blobs(
    (0.12 * SHELL, 0.02, np.divide(RED, 255).tolist()),
    (0.06 * SHELL + ASIDE, 0.01, np.divide(BLUE, 255).tolist()),
)
ASSET = asset_of(FIELD, ring(6))
HOME = ASSET.opening_view()[0]
FRESH = TabState(MoveState("As found", False), SubjectState(False, ()), None, RouteState((), 6))


def striped(camera):
    """A photo with a detail that the field lacks."""
    pixels = (255 * FIELD.render(camera, (1, 1, 1)).color).byte()
    pixels[28:36, :, 1] = 255
    return Photo(pixels)


VIEWS = [View.from_photo(name, camera, striped(camera)) for name, camera in ASSET.cameras.items()]


class Window:
    def __init__(self, viewer, page):
        self.viewer, self.page = viewer, page
        self.load()

    def load(self):
        self.until = visit(self.viewer, self.page, FIELD)
        self.until(lambda: self.tab._memory._is_recalled)
        self.page.add_style_tag(content=".mantine-Notifications-root { display: none }")

    @property
    def tab(self):
        return self.viewer._tabs[max(self.viewer._tabs)]

    @property
    def eye(self):
        return self.tab._visitor.camera()

    def press(self, button):
        self.page.get_by_role("button", name=button, exact=True).click()

    def toggle(self, folder):
        self.page.get_by_text(folder, exact=True).click()

    def says(self, text):
        self.until(self.page.get_by_text(text).count)

    def drag(self, x, y=0):
        self.page.mouse.move(30, 200)
        self.page.mouse.down()
        self.page.mouse.move(30 + x, 200 + y)
        self.page.mouse.up()

    def click_on(self, place):
        self.page.mouse.click(
            *self.eye.resized(WIDTH, HEIGHT).project(torch.tensor(place[None]))[0][0].tolist()
        )

    def reset_view(self):
        switch = self.page.locator(".tabler-icon-adjustments, .tabler-icon-arrow-back")
        switch.click()
        self.press("Reset View")
        switch.click()

    def is_at(self, camera):
        return np.allclose(self.eye.world_from_camera, camera.world_from_camera, atol=2e-3)


@pytest.fixture(scope="module")
def shared(browser):
    with closing(Viewer(0)) as viewer, closing(browser.new_page()) as page:
        page.set_viewport_size({"width": WIDTH, "height": HEIGHT})
        stage(viewer, ASSET, VIEWS)
        yield Window(viewer, page)


@pytest.fixture
def window(shared):
    """With its controls put back afterwards."""
    yield shared
    shared.tab._restore(FRESH)
    shared.tab._crop._on.value, shared.tab._photos._number = False, None
    shared.tab._visitor.look(HOME.position, np.zeros(3))


def test_a_path_goes_around_is_drawn_and_previewed_and_outlasts_a_reload_with_the_crop(
    window, tmp_path, monkeypatch
):
    page = window.page
    window.toggle("Camera path")
    page.get_by_role("button", name="Add this view").dblclick()
    page.wait_for_timeout(500)  # for the second click to arrive before the camera moves
    window.says("Views on the path: 1")
    window.drag(HEIGHT / 2)
    window.until(lambda: window.eye.position[0] < -0.92)
    window.press("Add this view")
    page.get_by_label("Seconds").fill("1")
    window.says("Views on the path: 2")
    window.tab._visitor.look(np.array([0, 0.1, 3]), np.zeros(3))
    window.until(lambda: (screen(page, 400) @ [-1, 1, 0] > 50).mean() > 0.002)  # green

    drawn, render = [], PointField.render
    monkeypatch.setattr(
        PointField, "render", lambda *given: drawn.append(given[1].position) or render(*given)
    )
    page.get_by_label("Preview").check()
    window.until(lambda: drawn and not page.get_by_label("Preview").is_checked())
    previewed = np.array([place for place in drawn if np.allclose(place[2], HOME.position[2], atol=1e-3)])
    assert np.abs(previewed[:, 1]).max() > 0.9 and np.allclose(
        np.linalg.norm(previewed, axis=1), 1, atol=1e-3
    )
    assert np.allclose(drawn[-1], window.eye.position)

    window.toggle("Crop and export")
    page.get_by_label("Crop box").check()
    page.get_by_text("Size", exact=True).locator("xpath=following::input[2]").fill("1.3")
    window.until(lambda: "1.3" in page.evaluate("JSON.stringify(Object.values(localStorage))").split(","))
    window.load()
    window.until(lambda: share(picture := screen(page, 400), RED) > 0.03 and share(picture, BLUE) == 0)
    window.toggle("Camera path")
    frames = json.loads(download(page, window.until, tmp_path, "Save the path").read_text())["camera_path"]
    places = ASSET.transform.to_normalised(np.array([frame["camera_to_world"][3:12:4] for frame in frames]))
    assert len(places) == 30 and places[0, 0] > 0.9 > -0.9 > places[-1, 0]
    assert np.allclose(np.linalg.norm(places, axis=1), 1, atol=1e-3)
    window.toggle("Camera path")


def test_reset_view_keeps_the_chosen_vertical(window):
    choose(window.page, "Up", "y")
    home = replace(ASSET, up=np.eye(3)[1]).opening_view()[0]
    window.until(lambda: window.is_at(home))
    window.drag(50, 30)
    window.until(lambda: not window.is_at(home))
    window.reset_view()
    window.until(lambda: window.is_at(home))


def test_a_camera_is_offered_only_while_one_is_in_view(window):
    window.tab._visitor.look(0.5 * HOME.position, np.zeros(3))
    window.says("No camera is in view")
    assert not window.page.get_by_text("Click a camera").count()
    window.tab._visitor.look(3 * HOME.position, np.zeros(3))
    window.says("Click a camera")
    window.press("Next")
    window.says("photo 0")
    window.until(lambda: not window.page.get_by_text("Click a camera").count())


def test_a_walker_turns_on_the_spot_and_goes_by_keys_and_clicks(window):
    page = window.page
    choose(page, "Move", "Walk and fly")
    window.says("Drag to look around")
    window.drag(HEIGHT / 40)
    window.until(lambda: window.eye.world_from_camera[1, 2] > 0.1)
    assert np.linalg.norm(window.eye.position - HOME.position) < 0.01
    window.click_on(np.zeros(3))
    window.until(lambda: window.eye.position[0] < 0.6)
    start = window.eye.position
    assert start[2] == pytest.approx(HOME.position[2], abs=1e-3) and start[0] > 0.5
    window.drag(HEIGHT / 4)
    window.until(lambda: window.eye.world_from_camera[1, 2] > 0.9)
    assert np.linalg.norm(window.eye.position - start) < 0.05
    for key, axis in (("w", 1), ("e", 2)):
        start = window.eye.position
        page.keyboard.down(key)
        window.until(lambda: window.eye.position[axis] > start[axis] + 0.05)  # noqa: B023
        page.keyboard.up(key)
    window.reset_view()
    window.until(lambda: window.is_at(HOME))
    window.drag(HEIGHT / 4)
    window.until(lambda: window.eye.world_from_camera[1, 2] > 0.9)
    assert np.linalg.norm(window.eye.position - HOME.position) < 0.05


def test_a_double_click_exports_one_mesh_with_the_photos_detail(window, tmp_path, monkeypatch):
    page, downloads = window.page, []
    monkeypatch.setattr(crop, "Request", partial(Request, resolution=24, texture_side=128))
    page.on("download", lambda item: downloads.append(item))
    window.toggle("Crop and export")
    choose(page, "Format", ".glb")
    page.get_by_role("button", name="Export", exact=True).dblclick()
    window.until(lambda: page.get_by_text("Exported").count() and downloads)
    page.wait_for_timeout(200)
    downloads[0].save_as(tmp_path / "a.glb")
    texture = np.asarray(trimesh.load(tmp_path / "a.glb", force="mesh").visual.material.baseColorTexture)
    assert len(downloads) == 1 and (texture[..., 1] > texture[..., [0, 2]].max(2)).mean() > 0.02
    window.toggle("Crop and export")


@pytest.mark.usefixtures("quick_subject")
def test_clicks_choose_and_remove_objects_in_the_picture_and_the_export(window, tmp_path, monkeypatch):
    def shows(red, blue):
        window.until(
            lambda: (
                [share(picture := screen(page, 400), RED) > 0.02, share(picture, BLUE) > 0.002] == [red, blue]
            )
        )

    page, requests = window.page, []
    monkeypatch.setattr(
        crop,
        "write_export",
        lambda _, request, path, __: requests.append(request) or path.touch() or Exported("a part"),
    )
    window.toggle("Subject")
    page.get_by_label("Subject only").check()
    shows(red=True, blue=False)
    choose(page, "A click", "Chooses an object")
    window.click_on(ASIDE)
    shows(red=False, blue=True)
    choose(page, "A click", "Removes an object")
    window.click_on(np.zeros(3))
    window.until(lambda: len(window.tab._subject.state().picks) == 2)
    window.toggle("Crop and export")
    window.press("Export")
    window.says("Exported a part")
    (keep,), (remove,) = requests[0].selection.keep, requests[0].selection.remove
    assert requests[0].selection.subject
    assert np.linalg.norm([keep - ASIDE, remove], axis=1) == pytest.approx([0.06, 0.12], abs=0.02)
    window.press("Undo the last click")
    window.press("Undo the last click")
    shows(red=True, blue=False)
    window.toggle("Subject")
    window.toggle("Crop and export")


def test_the_live_panel_ends_with_its_run_and_leaves_nothing_to_the_next(new_page, monkeypatch):
    page, exported = new_page(WIDTH, HEIGHT), []
    monkeypatch.setattr(
        crop,
        "write_export",
        lambda asset, _, path, __: exported.append(asset) or path.touch() or Exported(""),
    )
    state = TrainingState(440, 0.44, 0, FIELD, Scene(VIEWS, up=UP), {}, nullcontext)
    with closing(LiveView(Viewer(0), "run", (1, 1, 1), stays=False)) as live:
        port = urlsplit(live.viewer.url).port
        training = SimpleNamespace(url=live.viewer.url, work=lambda _: live(state), draw=lambda _: False)
        until = visit(training, page, FIELD)
        until(lambda: page.get_by_text("Training: 44%").count() and share(screen(page), RED) > 0.1)
        state = replace(state, step=441)
        page.get_by_text("Crop and export").click()
        page.get_by_role("button", name="Export", exact=True).click()
        until(lambda: exported)
        assert exported[0].trained_steps == 441

        expect(page.get_by_text("No news")).to_be_hidden()
        page.evaluate(
            "document.getAnimations().forEach((each) => each.animationName == 'unsaid' && each.finish())"
        )
        expect(page.get_by_text("No news")).to_be_visible()
    expect(page.get_by_text("Training has stopped")).to_be_visible()
    assert not page.get_by_text("Training: 44%").count() and not page.get_by_text("No news").count()

    with closing(Viewer(port)) as viewer:
        viewer.show_status("Another run")
        expect(page.get_by_text("Another run")).to_be_visible(timeout=1000 * PATIENCE)
        assert not page.get_by_text("stopped").count() and share(screen(page), RED) == 0
