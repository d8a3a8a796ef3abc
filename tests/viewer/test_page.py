"""The viewer in headless Chromium."""

import os
import re
import signal
import subprocess
import sys
import warnings
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from playwright.sync_api import expect

from recon import Camera, load_settings, train
from recon.cli import main
from recon.cli.source import open_source
from recon.data import Photo, Similarity, View
from recon.demo.scene import write_demo_scene
from recon.errors import InputError
from recon.export.pictures import RAMP
from recon.export.splats import write_splat_ply
from recon.viewer import training_callback
from recon.viewer.page import Viewer
from tests.export.helpers import TRANSFORM, UP, Ball, asset_of, blobs, read_field, ring
from tests.viewer.helpers import BLUE, GREEN, PATIENCE, RED, choose, download, screen, share, stage, visit

WIDTH, HEIGHT = 900, 400


class WatchedBall(Ball):
    def __init__(self):
        super().__init__()
        self.cameras, self.before_render = [], lambda: None

    def render(self, camera, background):
        self.cameras.append(camera)
        self.before_render()
        return super().render(camera, background)


@pytest.fixture
def viewer():
    with closing(Viewer(0)) as viewer:
        yield viewer


def test_the_picture_follows_the_menu_and_a_drag_and_a_click_shows_a_photo(viewer, new_page):
    ball, page, name = WatchedBall(), new_page(WIDTH, HEIGHT), "<i>from above</i>"
    overhead = Camera.look_at([0, 0.06, 0.7], [0, 0, 0], [0, 1, 0], 64, 64, 45)
    asset = asset_of(ball, ring(6, height=0), title="<i>name</i>", transform=Similarity(scale=0.1))
    asset.cameras[name] = overhead
    photo = Photo(torch.tensor(GREEN, dtype=torch.uint8).expand(64, 64, 3))
    stage(viewer, asset, [View.from_photo(name, overhead, photo)])
    viewer.show_status("<i>name</i>.ply")
    assert viewer.url.startswith("http://127.0.0.1:")
    until = visit(viewer, page, ball)
    until(lambda: share(screen(page), BLUE) > 0.2)
    assert share(screen(page)[: HEIGHT // 2], RED) > 0.4  # upright
    until(lambda: ball.cameras[-1].width > ball.cameras[0].width)  # it sharpens at rest
    assert np.allclose(ball.cameras[-1].position, [1, 0, 0], atol=1e-3)
    assert page.get_by_text("<i>name</i>.ply").is_visible() and page.title() == "<i>name</i> - recon"

    choose(page, "Show", "Depth")
    until(lambda: page.get_by_text("depth", exact=True).count() and share(screen(page), RED) < 0.05)
    choose(page, "Show", "Normals")
    until(lambda: np.abs(screen(page, 2)[HEIGHT // 2, 0] - (128, 128, 255)).max() < 25)
    above, below = screen(page, 2)[[HEIGHT // 2 - 40, HEIGHT // 2 + 40], 0]
    assert above[1] > below[1] + 30
    expect(page.get_by_text("you", exact=True)).to_have_css("border-top-color", "rgb(128, 128, 255)")
    expect(page.get_by_text("up", exact=True)).to_have_css("border-top-color", "rgb(128, 255, 128)")
    choose(page, "Show", "Learning rate")
    until(lambda: share(screen(page)[: HEIGHT // 2], RAMP[-1]) > 0.4)
    assert page.get_by_text("multiplier").locator("..").inner_text().split() == ["2", "multiplier", "7"]

    choose(page, "Show", "Colour")
    page.mouse.move(WIDTH / 2, 100)
    page.mouse.down()
    page.mouse.move(WIDTH / 2, 250, steps=2)
    page.mouse.up()
    until(lambda: ball.cameras[-1].position[2] > 0.999 and share(screen(page)[HEIGHT // 2 :], RED) > 0.4)

    # Half way from the apex to the middle of an edge, where there is no wire.
    inside = overhead.world_from_camera @ [0.01, 0, 0.04, 1]
    eye = ball.cameras[-1].resized(WIDTH, HEIGHT)
    page.mouse.click(*eye.project(torch.tensor(inside[None, :3]))[0][0].tolist())
    until(lambda: share(screen(page)[:, :100], GREEN) > 0.9 and share(screen(page)[:, 100:], RED) > 0.5)
    error = (Ball().render(overhead, (1.0, 1.0, 1.0)).color - photo.composite((1, 1, 1))).square().mean()
    assert f"{name}\nA training photo\nPSNR {-10 * error.log10():.2f} dB" in page.inner_text("body")
    page.get_by_role("slider").press("Home")
    until(lambda: share(screen(page), GREEN) == 0)
    page.get_by_role("button", name="Next").click()
    until(lambda: page.get_by_text("The photo was not found").count() and page.get_by_text("photo 0").count())


def test_a_phone_sees_it_all_and_tabs_leave_each_other_alone(viewer, new_page):
    ball, phone, desktop = WatchedBall(), new_page(320, 640, has_touch=True), new_page(WIDTH, HEIGHT)
    stage(viewer, asset_of(ball, ring(6, height=0)))
    until = visit(viewer, phone, ball)
    until(lambda: share(screen(phone, 320), RED) > 0.05)
    top = screen(phone, 320)[:300]
    assert share(top[:, :20], RED) == share(top[:, -20:], RED) == 0
    phone.get_by_label("Show", exact=True).first.tap()
    for name in ("Colour", "Depth", "Learning rate"):
        expect(phone.get_by_role("option", name=name)).to_be_in_viewport(ratio=1)
    phone.get_by_role("option", name="Colour").tap()

    until = visit(viewer, desktop, ball)
    desktop.get_by_role("checkbox", name="Cameras").uncheck()
    until(lambda: not viewer._tabs[1]._photos.shows_cameras)
    assert (
        phone.get_by_role("checkbox", name="Cameras").is_checked() and viewer._tabs[0]._photos.shows_cameras
    )

    def close_the_phone():
        ball.before_render = lambda: None
        phone.close()
        while len(viewer._server.get_clients()) > 1:
            desktop.wait_for_timeout(50)

    ball.before_render = close_the_phone
    with warnings.catch_warnings(record=True) as caught:
        until(lambda: viewer.draw(ball, stale=True) and phone.is_closed())
    assert not caught


def test_a_splat_file_opens_upright_and_can_be_turned_cropped_and_toured(viewer, new_page, tmp_path):
    grid = np.mgrid[-4:5, -4:5, 1:5].reshape(3, -1).T / 30
    field = blobs((grid, 0.015, np.divide(RED, 255).tolist()), (-grid, 0.015, np.divide(BLUE, 255).tolist()))
    write_splat_ply(field, TRANSFORM, path := tmp_path / "two.ply", UP)
    source = open_source(path, SimpleNamespace(scene=None, device="cpu", up=None, background=None))
    stage(viewer, source)
    page = new_page(WIDTH, 600)
    until = visit(viewer, page, source.field)

    def is_above(color):
        picture = screen(page)
        return share(picture[:300], color) > 0.3 > 0.2 > share(picture[300:], color)

    until(lambda: is_above(RED))
    page.get_by_text("Camera path").click()
    page.get_by_role("button", name="Add this view").click()
    until(page.get_by_text("Views on the path: 1").count)
    choose(page, "Up", "-z")
    until(lambda: is_above(BLUE))
    page.get_by_role("button", name="Add this view").click()
    page.get_by_label("Seconds").fill("1")
    until(page.get_by_text("Views on the path: 2").count)
    options = [
        "--path",
        download(page, until, tmp_path, "Save the path"),
        "--size",
        45,
        30,
        "-o",
        tmp_path / "frames",
    ]
    assert main(["render", str(path), *map(str, options)]) == 0
    frames = [np.asarray(Image.open(file)).astype(int) for file in sorted(tmp_path.glob("frames/color/*"))]
    assert len(frames) == 30 and share(frames[0][:15], RED) > 0.1 < share(frames[-1][:15], BLUE)
    shown = np.asarray(
        Image.fromarray(screen(page, 200).astype(np.uint8)).resize((10, 30), Image.Resampling.BOX)
    )
    assert np.abs(frames[-1][:, 17:27] - shown).mean() < 15

    page.get_by_text("Camera path").click()
    page.get_by_text("Crop and export").click()
    page.get_by_label("Crop box").check()
    page.get_by_label("Upright").uncheck()
    before = share(screen(page), (255, 255, 255))
    page.get_by_text("Size", exact=True).locator("xpath=following::input[3]").fill(
        "0.6"
    )  # in the input's units
    until(lambda: share(screen(page), (255, 255, 255)) > before + 0.1)
    choose(page, "Format", ".spz")
    heights = read_field(download(page, until, tmp_path, "Export")).gaussians.means[:, 2]
    assert len(heights) == 4 * 81 and heights.abs().max() < 0.075


@pytest.fixture(scope="module")
def small_scene(tmp_path_factory):
    write_demo_scene(folder := tmp_path_factory.mktemp("scene"), size=24, train_views=6, test_views=1)
    return {"model": "points", "points.start": "random", "scene.path": folder}


def test_training_can_be_watched_and_says_when_it_is_complete(new_page, small_scene, tmp_path, caplog):
    with caplog.at_level("INFO", "recon"):
        callback = training_callback(0)
    page, seen = new_page(WIDTH, HEIGHT), []
    page.goto(caplog.messages[-1].split()[-1])
    expect(page.get_by_text("Waiting for the first step")).to_be_visible(timeout=1000 * PATIENCE)
    status = re.compile(
        r"Training: \d+%, [\d:]+ left\nPSNR [\d.]+ train / [\d.]+ test\n.* Gaussians[\s\S]* ms"
    )

    def watch(state):
        callback(state)
        if not seen:
            page.wait_for_timeout(500)
            if status.search(page.inner_text("body")) and screen(page).std() > 15:
                seen.append(state.step)

    with closing(callback):
        train(
            load_settings(None, small_scene | {"output": tmp_path, "train.steps": 2 * PATIENCE}),
            callback=watch,
        )
        expect(page.get_by_text("The live view has ended")).to_be_visible()
        assert (
            page.get_by_text("Training is complete").count() == 1 and not page.get_by_text("Scoring").count()
        )
    assert seen


def test_on_a_terminal_a_finished_run_stays_in_view(new_page, small_scene, tmp_path):
    pty = pytest.importorskip("pty")
    # A shell's background jobs inherit an ignored SIGINT.
    program = "import signal, recon.cli; signal.signal(2, signal.default_int_handler); exit(recon.cli.main())"
    settings = [
        f"{key}={value}" for key, value in (small_scene | {"output": tmp_path, "train.steps": 5}).items()
    ]
    command = [sys.executable, "-c", program, "train", "--view", "--port", "0", "--set", *settings]
    ours, theirs = pty.openpty()
    with subprocess.Popen(command, stdin=theirs, stdout=theirs) as process, open(ours) as terminal:
        os.close(theirs)
        try:
            page = new_page(WIDTH, HEIGHT)
            page.goto(re.match(r"Training is complete\. (\S+)", terminal.readline())[1])
            for text in ("Training is complete", "on 1 test views", " ms"):
                expect(page.get_by_text(text)).to_be_visible(timeout=1000 * PATIENCE)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 0
        finally:
            process.kill()


def test_an_impossible_port_is_refused():
    with pytest.raises(InputError, match="--port"):
        Viewer(70000)
