"""ASGI middleware that admits only same-origin requests with the access token."""

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",  # keeps audio and names out of the browser's disk cache
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_FORBIDDEN_MESSAGE = "Open the whole address that `tellapart review` printed. It changes at each start."


class AccessControlMiddleware:
    """Respond with 403 to a request without `token`, or with a foreign Host or Origin header.

    The token is the first segment of every path. A cookie is unsuitable: browsers send it to every port of a host.
    """

    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self._app = app
        self._path_prefix = f"/{token}/".encode()
        self._allowed_hosts = {f"127.0.0.1:{port}", f"localhost:{port}"}

    def _is_authorized(self, scope: Scope) -> bool:
        headers = Headers(scope=scope)
        host = headers.get("host")
        return (
            host in self._allowed_hosts
            and headers.get("origin", f"http://{host}") == f"http://{host}"
            and secrets.compare_digest((scope["raw_path"] + b"/")[: len(self._path_prefix)], self._path_prefix)
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        app = self._app if self._is_authorized(scope) else PlainTextResponse(_FORBIDDEN_MESSAGE, 403)
        await app(scope, receive, send_with_headers)
