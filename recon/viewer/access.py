"""Keeping other sites' pages out. Binding 127.0.0.1 does not: the user's browser connects for them."""

import ipaddress
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any
from unittest.mock import patch

REFUSAL = (
    "The viewer answers only its own page, at localhost or an IP address. Forward its port with ssh -L.\n"
)


@contextmanager
def own_pages_only() -> Iterator[None]:
    """Guards a viser server that starts within. viser has no option for that, so its `serve` is wrapped."""
    from websockets.asyncio.server import serve

    def guarded_serve(*args: Any, process_request: Callable[[Any, Any], Any], **options: Any) -> Any:
        def guard(connection: Any, request: Any) -> Any:
            return _turned_away(connection, request) or process_request(connection, request)

        return serve(*args, process_request=guard, **options)

    with patch("websockets.asyncio.server.serve", guarded_serve):
        yield


def _turned_away(connection: Any, request: Any) -> Any:
    """The response to a request that must not reach viser, or None."""
    hosts, origins = request.headers.get_all("Host"), request.headers.get_all("Origin")
    # A tunnel may change the port, so the page is compared with the address that the browser used.
    if len(hosts) != 1 or not _is_fixed(hosts[0]) or set(origins) - {f"http://{hosts[0]}"}:
        return connection.respond(HTTPStatus.FORBIDDEN, REFUSAL)
    if "?" in request.path:  # viser's page would run what another server, named there, sends it
        response = connection.respond(HTTPStatus.SEE_OTHER, "")
        response.headers["Location"] = "/"
        return response
    return None


def _is_fixed(host: str) -> bool:
    """Whether no site can own it. A site can point its own name at this machine (DNS rebinding)."""
    name = re.sub(r":[0-9]+$", "", host)
    try:
        ipaddress.ip_address(name.strip("[]"))
    except ValueError:
        return name.lower() == "localhost"
    return True
