"""Which requests the viewer answers. All go to its own socket, with the headers that a browser would send."""

import socket
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
import viser
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from recon.viewer.page import Viewer


@pytest.fixture(scope="module")
def address():
    with closing(Viewer(0)) as viewer:
        yield "127.0.0.1", urlsplit(viewer.url).port


def first_message(address, host, origin):
    protocols = [f"viser-v{viser.__version__}"]
    with (
        socket.create_connection(address) as line,
        connect(f"ws://{host}", sock=line, origin=origin, subprotocols=protocols, max_size=None) as page,
    ):
        return page.recv(60)


def get(address, host, path="/"):
    with closing(HTTPConnection(*address, timeout=60)) as web:
        web.request("GET", path, headers={"Host": host})
        response = web.getresponse()
        return response.status, response.getheader("Location"), response.read()


@pytest.mark.parametrize(
    "host", ["127.0.0.1:8080", "localhost:9000", "localhost", "[::1]:9000", "192.0.2.7:8080"]
)
def test_its_own_page_is_served_through_any_tunnel(address, host):
    assert get(address, host)[0] == 200 and first_message(address, host, f"http://{host}")


@pytest.mark.parametrize(
    "origin", ["https://site.example", "null", "http://localhost:3000", "http://localhost:8080.site.example"]
)
def test_another_page_is_refused(address, origin):
    with pytest.raises(InvalidStatus, match="403"):
        first_message(address, "localhost:8080", origin)


@pytest.mark.parametrize(
    "host", ["site.example:8080", "127.0.0.1.site.example", "localhost.site.example:8080"]
)
def test_a_name_that_a_site_points_at_this_machine_is_refused(address, host):
    status, _, text = get(address, host)
    assert status == 403 and b"ssh -L" in text
    with pytest.raises(InvalidStatus, match="403"):
        first_message(address, host, f"http://{host}")


@pytest.mark.parametrize("query", ["websocket=ws://site.example", "playbackPath=//site.example/a.viser"])
def test_a_link_cannot_hand_the_page_to_another_server(address, query):
    assert get(address, "localhost:8080", f"/?{query}") == (303, "/", b"")
