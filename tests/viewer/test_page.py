"""The viewer in headless Chromium."""

import io
import time
from contextlib import closing

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from recon import Camera, load_settings, train
from recon.demo.scene import write_demo_scene
from recon.errors import InputError
from recon.export.pictures import RAMP
from recon.viewer import training_callback
from recon.viewer.page import Viewer
from tests.export.helpers import UP, Ball, ring, tool

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
WIDTH, HEIGHT = 900, 400
PATIENCE = 60


@pytest.fixture(scope="module")
def browser():
    path = tool("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*QUIET, "--enable-unsafe-swiftshader"])


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": WIDTH, "height": HEIGHT}) as context:
        context.route(
            lambda url: not url.startswith(("http://127.0.0.1:", "blob:")), lambda route: route.abort()
        )
        yield context.new_page()


def screen(page):
    """The middle of the page, clear of the panel and of notices."""
    clip = {"x": WIDTH / 2 - 100, "y": 0, "width": 200, "height": HEIGHT}
    return np.asarray(Image.open(io.BytesIO(page.screenshot(clip=clip))).convert("RGB")).astype(int)


def choose(page, mode):
    page.get_by_role("textbox").or_(page.get_by_role("combobox")).last.click()
    page.get_by_role("option", name=mode).click()


def share(picture, color):
    return (np.abs(picture - color).max(2) < 20).mean()


class WatchedBall(Ball):
    def __init__(self):
        super().__init__()
        self.cameras = []

    def render(self, camera, background):
        self.cameras.append(camera)
        return super().render(camera, background)


def test_the_picture_follows_the_menu_a_drag_and_a_click(page):
    ball, red, blue = WatchedBall(), (204, 51, 51), (51, 51, 204)

    def until(condition):
        deadline = time.monotonic() + PATIENCE
        while viewer.draw(ball) or not condition():
            assert time.monotonic() < deadline
            page.wait_for_timeout(50)

    with closing(Viewer(0)) as viewer:
        assert viewer.url.startswith("http://127.0.0.1:")
        viewer.show_status("<i>name</i>.ply", "")
        page.goto(viewer.url)
        until(lambda: ball.cameras)  # as when training has not begun
        overhead = Camera.look_at([0, 0, 0.7], [0.01, 0, 0], UP, 64, 64, 45)
        viewer.stage(dict(enumerate([*ring(6, height=0), overhead])), UP, 0.1, (1.0, 1.0, 1.0))
        until(lambda: ball.cameras and share(screen(page), blue) > 0.2)
        assert share(screen(page)[: HEIGHT // 2], red) > 0.4  # upright
        until(lambda: ball.cameras[-1].width > ball.cameras[0].width)  # it sharpens at rest
        until(lambda: np.allclose(ball.cameras[-1].position, [1, 0, 0], atol=1e-3))
        assert page.get_by_text("<i>name</i>.ply").is_visible()

        choose(page, "Depth")
        until(lambda: page.get_by_text("depth", exact=True).count() and share(screen(page), red) < 0.05)
        choose(page, "Learning rate")
        until(lambda: share(screen(page)[: HEIGHT // 2], RAMP[-1]) > 0.4)
        assert page.get_by_text("multiplier").locator("..").inner_text().split() == ["2", "multiplier", "7"]

        choose(page, "Colour")
        page.mouse.move(WIDTH / 2, 100)
        page.mouse.down()
        page.mouse.move(WIDTH / 2, 250, steps=2)
        page.mouse.up()
        until(lambda: ball.cameras[-1].position[2] > 0.9 and share(screen(page)[HEIGHT // 2 :], red) > 0.4)
        assert np.linalg.norm(ball.cameras[-1].position) == pytest.approx(1, abs=0.01)

        until(lambda: ball.cameras[-1].position[2] > 0.999)
        page.mouse.click(WIDTH / 2, HEIGHT / 2)
        until(lambda: np.allclose(ball.cameras[-1].position, overhead.position, atol=0.01))


def test_training_can_be_watched(page, tmp_path, caplog):
    class Seen(Exception):
        pass

    write_demo_scene(tmp_path / "scene", size=32, train_views=8, test_views=1)
    with caplog.at_level("INFO", "recon"):
        callback = training_callback(0)
    page.goto(caplog.messages[-1].split()[-1])

    def watch(state):
        callback(state)
        page.wait_for_timeout(100)
        if (
            page.get_by_text(" ms").count()
            and page.get_by_text("primitives").count()
            and screen(page).std() > 15
        ):
            raise Seen

    settings = {"model": "points", "scene.path": tmp_path / "scene", "output": tmp_path / "run"}
    with closing(callback._viewer), pytest.raises(Seen):
        train(load_settings(None, settings | {"train.steps": 10 * PATIENCE}), callback=watch)


def test_an_impossible_port_is_refused():
    with pytest.raises(InputError, match="--port"):
        Viewer(70000)
