from contextlib import ExitStack

import pytest
from playwright.sync_api import sync_playwright

from tests.export.helpers import tool

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    path = tool("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*QUIET, "--enable-unsafe-swiftshader"])


@pytest.fixture
def new_page(browser):
    """Opens a window of headless Chromium, which can reach only this machine."""
    with ExitStack() as windows:

        def open_window(width, height, **options):
            context = browser.new_context(viewport={"width": width, "height": height}, **options)
            windows.enter_context(context).route(
                lambda url: not url.startswith(("http://127.0.0.1:", "blob:", "file:")),
                lambda route: route.abort(),
            )
            return context.new_page()

        yield open_window
