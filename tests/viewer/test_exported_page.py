"""The page that `recon export` writes, opened from disk in headless Chromium."""

import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from playwright.sync_api import expect
from scipy.spatial.transform import Rotation

from recon.data import Camera, Similarity
from recon.export.regions import Box
from recon.export.selection import Selection, selected
from recon.export.splat_writer import SplatWriter
from recon.export.turning import turned_camera
from recon.training.metrics import psnr
from tests.data.flights import flight
from tests.export.helpers import TILT, UP, asset_of, random_splats, read_field, ring

TITLE = "</title><b>$title's & é"


def written(folder, antialiased=False):
    """The asset, with the field that its page holds."""
    field, cameras = (
        replace(random_splats(), antialiased=antialiased),
        [turned_camera(c, TILT) for c in ring(5)],
    )
    asset = asset_of(
        field, cameras, title=TITLE, transform=Similarity(), up=TILT[:, 2], background=(0.1, 0.3, 0.2)
    )
    asset = selected(asset, Selection(box=Box(np.zeros(3), np.ones(3), np.eye(3))))
    for suffix in (".html", ".sog"):
        SplatWriter(asset, folder / f"my page{suffix}").write()
    return replace(asset, field=read_field(folder / "my page.sog", Similarity()))


def opened(page, folder):
    problems = []
    page.on("request", lambda request: request.is_navigation_request() or problems.append(request.url))
    page.on("pageerror", problems.append)
    page.goto((folder / "my page.html").as_uri())
    expect(page.get_by_role("status")).to_contain_text("Drag to turn", timeout=60_000)
    page.add_style_tag(content="#note, button { display: none }")
    return problems


def likeness(page, asset, turn=0.0, nearer=1.0):
    """Of the window and our own render, from the opening view after a turn in degrees and an approach."""
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    shown = torch.from_numpy(np.array(Image.open(io.BytesIO(page.screenshot())).convert("RGB"))) / 255
    (height, width, _), (start, target) = shown.shape, asset.opening_view()
    away = Rotation.from_rotvec(turn * asset.up, degrees=True).apply(start.position - target) / nearer
    fov = np.degrees(2 * np.arctan(np.tan(np.radians(45 / 2)) * max(1, height / width)))
    camera = Camera.look_at(target + away, target, asset.up, width, height, fov)
    return psnr(shown, asset.field.render(camera, asset.background).color)


@pytest.mark.parametrize("antialiased", [False, True])
def test_it_draws_what_we_render_with_no_network(new_page, tmp_path, antialiased):
    asset, page = written(tmp_path, antialiased), new_page(320, 120, offline=True)
    problems = opened(page, tmp_path)
    other_mode = replace(asset, field=replace(asset.field, antialiased=not antialiased))
    assert likeness(page, asset) > max(45, likeness(page, other_mode) + 3) and page.title() == TITLE
    page.mouse.move(100, 60)
    page.mouse.down()
    page.mouse.move(180, 60)
    page.mouse.up()
    assert likeness(page, asset, turn=-120) > 45
    page.mouse.dblclick(100, 60)
    assert likeness(page, asset) > 45 and not problems


def test_it_works_by_touch_and_follows_a_turned_phone(new_page, tmp_path):
    asset = written(tmp_path)
    page = new_page(180, 360, offline=True, is_mobile=True, has_touch=True, device_scale_factor=2)
    problems, device = opened(page, tmp_path), page.context.new_cdp_session(page)

    def swipe(starts, ends):
        for kind, places in (("touchStart", starts), ("touchMove", ends), ("touchEnd", [])):
            fingers = [{"x": x, "y": y, "id": number} for number, (x, y) in enumerate(places)]
            device.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})

    assert likeness(page, asset) > 45
    swipe([(120, 100)], [(60, 100)])
    assert likeness(page, asset, turn=60) > 45
    page.set_viewport_size({"width": 360, "height": 180})
    assert likeness(page, asset, turn=60) > 45
    swipe([(130, 90), (230, 90)], [(105, 90), (255, 90)])
    assert likeness(page, asset, turn=60, nearer=1.5) > 40 and not problems


def test_a_flight_opens_ready_to_walk_and_fly(new_page, tmp_path):
    asset = asset_of(random_splats(), flight(1, 9, pitch=60), transform=Similarity())
    for suffix in (".html", ".sog"):
        SplatWriter(asset, tmp_path / f"my page{suffix}").write()
    field, page = read_field(tmp_path / "my page.sog", Similarity()), new_page(160, 120)
    page.clock.install(time=0)
    page.goto((tmp_path / "my page.html").as_uri())
    expect(page.get_by_role("status")).to_contain_text("W, A, S and D walk", timeout=60_000)
    page.clock.pause_at(3600)
    start, _ = asset.opening_view()
    right, _, forward, position = start.world_from_camera[:3].T

    def shows(position, forward):
        page.clock.run_for(50)
        shown = Image.open(io.BytesIO(page.screenshot(style="#note, button { display: none }")))
        camera = asset.framing().sized(160, 120).looking(position, position + forward, UP)
        return (
            psnr(
                torch.from_numpy(np.array(shown.convert("RGB"))) / 255, field.render(camera, (1, 1, 1)).color
            )
            > 40
        )

    for key, way in {"w": np.cross(UP, right), "d": right, "e": UP}.items():
        page.keyboard.down(key)
        page.clock.run_for(100)
        page.keyboard.up(key)
        position = position + 0.1 * way
    assert shows(position, forward)
    page.mouse.move(70, 80)
    page.mouse.down()
    page.mouse.move(60, 80)
    page.mouse.up()
    forward = Rotation.from_rotvec(15 * UP, degrees=True).apply(forward)
    page.mouse.wheel(0, -100)
    page.get_by_role("button", name="Orbit").click()
    expect(page.get_by_role("status")).to_contain_text("Drag to turn")
    assert shows(position + 0.15 * forward, forward) and not shows(position, forward)


def test_a_browser_without_webgl_is_told_so(new_page, tmp_path):
    written(tmp_path)
    page = new_page(200, 200)
    page.add_init_script("HTMLCanvasElement.prototype.getContext = () => null")
    page.goto((tmp_path / "my page.html").as_uri())
    expect(page.get_by_role("status")).to_contain_text("needs a browser with WebGL 2")
