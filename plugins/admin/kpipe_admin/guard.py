"""Stands before the whole application: token, origin, size, and the page's security headers."""

import hmac
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LARGEST_BODY_BYTES = 512 << 10
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        return await (self._refusal(scope) or self._app)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        if scope["method"] == "GET" and (path == "/" or path.startswith("/static/")):
            return None  # the page's own files hold no data, and it has to ask for the token
        headers = Headers(scope=scope)
        if not _is_same_origin(headers):
            return _error(403, "Pages of other origins may not use this API.")
        scheme, _, token = headers.get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(token.encode("latin-1"), self._token)
        if scheme.lower() != "bearer" or not is_right:
            advice = "Send the admin token, as Authorization: Bearer TOKEN."
            return _error(401, advice, {"WWW-Authenticate": "Bearer"})
        length = headers.get("content-length", "" if scope["method"] == "POST" else "0")
        if "transfer-encoding" in headers or not length.isdecimal():
            return _error(411, "Send a Content-Length.")
        if len(length) > 9 or int(length) > _LARGEST_BODY_BYTES:
            return _error(413, f"A request may have {_LARGEST_BODY_BYTES:,} bytes at most.")
        return None


def _is_same_origin(headers: Headers) -> bool:
    # The browser's own word holds behind a proxy too, where Host may have been rewritten.
    if site := headers.get("sec-fetch-site"):
        return site in ("same-origin", "none")
    try:
        return "origin" not in headers or urlsplit(headers["origin"]).netloc == headers.get("host")
    except ValueError:
        return False


def _error(status: int, detail: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"detail": detail}, status, headers)
