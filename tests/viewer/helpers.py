"""Driving the viewer's page."""

import io
import time

import numpy as np
from PIL import Image

from recon import Scene
from recon.viewer.photos import PhotoSet

PATIENCE = 90
RED, GREEN, BLUE = (204, 51, 51), (0, 255, 0), (51, 51, 204)


def screen(page, width=200):
    """The middle of the page, clear of the panel."""
    size = page.viewport_size
    clip = {"x": (size["width"] - width) / 2, "y": 0, "width": width, "height": size["height"]}
    picture = page.screenshot(clip=clip, style=".mantine-Notifications-root { display: none }")
    return np.asarray(Image.open(io.BytesIO(picture)).convert("RGB")).astype(int)


def share(picture, color):
    return (np.abs(picture - color).max(2) < 20).mean()


def choose(page, label, option):
    page.get_by_label(label, exact=True).first.click()
    page.get_by_role("option", name=option, exact=True).click()


def serving(viewer, field):
    """A function that serves the field until a condition holds."""

    def until(condition):
        deadline = time.monotonic() + PATIENCE
        while viewer.work(field) or viewer.draw(field) or not condition():
            assert time.monotonic() < deadline
            time.sleep(0.05)

    return until


def visit(viewer, page, field):
    until = serving(viewer, field)
    page.goto(viewer.url)
    until(page.get_by_text(" ms").count)
    return until


def stage(viewer, asset, views=()):
    viewer.stage(asset, PhotoSet(asset.cameras, {}, lambda: Scene(list(views))))


def download(page, until, folder, button):
    downloads = []
    page.once("download", lambda item: downloads.append(item))
    page.get_by_role("button", name=button, exact=True).click()
    until(lambda: page.wait_for_timeout(1) or downloads)
    downloads[0].save_as(saved := folder / downloads[0].suggested_filename)
    return saved
