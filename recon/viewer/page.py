"""The viser server. Its threads only note what the user does; `work` and `draw` touch the field."""

import io
import math
import time
import warnings
from contextlib import redirect_stdout, suppress

from recon.errors import InputError
from recon.export.asset import Asset
from recon.extras import import_extra
from recon.field.protocol import Field
from recon.viewer.access import own_pages_only
from recon.viewer.markup import ACCENT, if_left_standing, page_title, paragraph
from recon.viewer.photos import PhotoSet
from recon.viewer.tab import Tab

HOST = "127.0.0.1"
FAREWELL_SECONDS = 0.5  # for the last messages to leave


class Viewer:
    def __init__(self, port: int) -> None:
        if not 0 <= port <= 65535:
            raise InputError(f"--port {port} is not a port. Choose one from 1024 to 65535, or 0 for any.")
        viser = import_extra("viser", "viewer")
        with redirect_stdout(io.StringIO()), own_pages_only():  # the first hides its banner
            self._server = viser.ViserServer(HOST, port, label="recon", verbose=False)
        # A tab may close while its frame is being drawn.
        warnings.filterwarnings("ignore", "Queued a .* on a closed connection")
        self._server.request_share_url = lambda *_, **__: None  # a page could ask for a public tunnel
        self._server.gui.configure_theme(show_logo=False, show_share_button=False, brand_color=ACCENT)
        self._server.scene.configure_environment_map(None)  # nothing is lit, and it delays the first picture
        self._server.scene.set_background_image(None)  # a tab may still show an earlier viewer's
        self._title = self._server.gui.add_html(page_title("recon"))
        self._status = self._server.gui.add_html("")
        self._tabs: dict[int, Tab] = {}
        self._staged: tuple[Asset, PhotoSet, bool] | None = None
        self._is_open = True
        self.trained_steps = 0  # of the field as it is now

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self._server.get_port()}"

    def close(
        self, heading: str = "The viewer has stopped", text: str = "`recon view` starts it again."
    ) -> None:
        """The panel keeps these last words until its tab finds another viewer."""
        if not self._is_open:
            return
        self._is_open = False
        self.show_status(heading, text)
        self._server.flush()
        if self._server.get_clients():
            time.sleep(FAREWELL_SECONDS)
        with redirect_stdout(io.StringIO()):
            self._server.stop()

    def stage(self, asset: Asset, photo_set: PhotoSet, rates: bool = True) -> None:
        """Sets the scene, once. With `rates`, the field has learning rates to show."""
        self._staged, self.trained_steps = (asset, photo_set, rates), asset.trained_steps
        self._title.content = page_title(f"{asset.title} - recon")

    def show_status(self, heading: str, *lines: str, passing: bool = False) -> None:
        """One that is `passing` should soon be followed by another."""
        self._status.content = paragraph(*lines, heading=heading) + (if_left_standing() if passing else "")

    @property
    def has_tasks(self) -> bool:
        return any(tab.has_tasks for tab in self._tabs.values())

    def work(self, field: Field) -> None:
        """Does what the tabs have asked for. An export takes long."""
        for tab in self._tabs.values():
            tab.work(field, self.trained_steps)

    def draw(self, field: Field, *, stale: bool = False, most_seconds: float = math.inf) -> bool:
        """Sends a frame to each tab that needs one, and says whether any did."""
        if self._staged is None:
            return False
        clients = self._server.get_clients()
        self._tabs = {
            key: self._tabs.get(key) or Tab(client, *self._staged) for key, client in clients.items()
        }
        drawn = [tab.draw(field, stale, most_seconds) for tab in self._tabs.values()]
        return any(drawn)

    def serve(self, field: Field, greeting: str) -> None:
        """Until Ctrl-C."""
        with suppress(KeyboardInterrupt):
            print(greeting, flush=True)
            self.draw(field, stale=True)
            while True:
                self.work(field)
                if not self.draw(field):
                    time.sleep(0.01)
