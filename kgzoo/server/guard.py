"""Who may ask, and how much they may send. It comes before any body is read."""

import secrets
from contextlib import suppress
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

from fastapi.responses import JSONResponse

from kgzoo.server.bodies import MOST_BYTES

_OPEN = {"/", "/health", "/docs", "/openapi.json", "/page.js", "/page.css"}


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


class Guard:
    """Without a token, a request must name this machine and come from no other site's page."""

    def __init__(self, app: Any, token: str | None) -> None:
        self.app, self.token = app, token and token.encode()

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers = dict(scope["headers"])
        refusal, parts, size = self._refusal(scope["path"], headers), [], int(headers.get(b"content-length", 0))
        received, has_more = 0, refusal is None
        while has_more and max(size, received) <= MOST_BYTES:
            if (message := await receive())["type"] != "http.request":
                return None
            parts.append(message.get("body", b""))
            received, has_more = received + len(parts[-1]), message.get("more_body", False)
        if refusal is None and max(size, received) > MOST_BYTES:
            refusal = 413, f"The body is over {MOST_BYTES:,} bytes. Send it in parts."
        if refusal is not None:
            challenge = {"WWW-Authenticate": "Bearer"} if refusal[0] == 401 else None
            return await JSONResponse({"detail": refusal[1]}, refusal[0], challenge)(scope, receive, send)
        waiting = [{"type": "http.request", "body": b"".join(parts)}]

        async def replay() -> Any:
            return waiting.pop() if waiting else await receive()

        # A body is JSON even where curl or another client has not said so.
        others = [pair for pair in scope["headers"] if pair[0] != b"content-type"]
        return await self.app(scope | {"headers": [*others, (b"content-type", b"application/json")]}, replay, send)

    def _refusal(self, path: str, headers: dict[bytes, bytes]) -> tuple[int, str] | None:
        if self.token:
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            if path in _OPEN or (scheme.lower() == b"bearer" and secrets.compare_digest(given.strip(), self.token)):
                return None
            return 401, "This server needs its token, in the header Authorization: Bearer TOKEN."
        host, origin = (headers.get(name, b"").decode("latin-1") for name in (b"host", b"origin"))
        with suppress(ValueError):
            if is_loopback(urlsplit(f"//{host}").hostname or "localhost") and (
                not origin or urlsplit(origin).netloc == host
            ):
                return None
        return 403, "Without a token this server answers only at localhost, and to no other site's page."
