"""The sink: one request for each record, or for each batch."""

import hashlib
import re
import ssl
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from functools import cached_property
from typing import Any, Literal, Self

import httpx

from kpipe import ConfigError, Record, Unavailable
from kpipe.masks import dump_unmasked
from kpipe_http.clients import Clients
from kpipe_http.responses import HttpError as HttpError
from kpipe_http.responses import NotFoundDoubt, fault_for
from kpipe_json import JsonFormat

_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"([!-~]([ -~\t]*[!-~])?)?")
_MAX_ANSWER_BYTES = 64 * 1024
_QUOTED_CHARACTERS = 200
_SHORTEST_SECRET = 6

_encode_json = JsonFormat().encode


class HttpSink:
    """Sends a value as JSON, or as it is if it is bytes, and a batch as a JSON array.

    Any 2xx answer confirms. At most `concurrency` requests run at once. `timeout` bounds each wait
    for the network. Errors name the host, and never the rest of the URL or a header's value.
    """

    takes_record = True
    read_only = True
    tombstones = "refuse"

    def __init__(
        self,
        url: str,
        *,
        method: str = "POST",
        headers: Mapping[str, str] | None = None,
        auth: tuple[str, str] | httpx.Auth | None = None,
        timeout: float | timedelta = 30,
        concurrency: int = 64,
        ssl_context: ssl.SSLContext | None = None,
        idempotency_header: str = "Idempotency-Key",
        not_found: Literal["stop", "reject"] = "stop",
    ) -> None:
        self._url = _checked_url(url)
        if not isinstance(headers, Mapping | None):
            raise ConfigError("headers must be a dict of names and values.")
        self._headers = dict(headers or {})
        _check_headers({**self._headers, idempotency_header: ""})
        if not isinstance(method, str) or not _TOKEN.fullmatch(method):
            raise ConfigError(f'method must be a word such as "POST", not {method!r}.')
        if not isinstance(concurrency, int) or concurrency < 1:
            raise ConfigError(f"concurrency must be a whole number from 1 up, not {concurrency!r}.")
        self._timeout = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        if not isinstance(self._timeout, int | float) or not 0 < self._timeout < 1e9:
            raise ConfigError(f"timeout must be a positive duration, not {timeout!r}.")
        if not isinstance(ssl_context, ssl.SSLContext | None):
            raise ConfigError("ssl_context must come from ssl.create_default_context().")
        if not_found not in ("stop", "reject"):
            raise ConfigError(f"not_found is 'stop' or 'reject', not {not_found!r}.")
        self._doubt = NotFoundDoubt() if not_found == "stop" else None
        self._auth = _checked_auth(auth)
        self._method = method.upper()
        self._given_ssl_context = ssl_context
        self._idempotency_header = idempotency_header
        self._clients = Clients(self._new_client, concurrency)
        self._has_worked = False
        self.name = f"{self._method} {self._url.scheme}://{self._url.netloc.decode()}"

    def __repr__(self) -> str:
        return f"HttpSink({self.name})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._clients.close()

    def __call__(self, item: Record[Any] | list[Record[Any]], /) -> None:
        if isinstance(item, list):
            key = hashlib.sha256(" ".join(map(_identity, item)).encode()).hexdigest()
            body, kind = _encode_json([_plain(each.value) for each in item]), "application/json"
        elif isinstance(item.value, bytes):
            key, body, kind = _identity(item), item.value, "application/octet-stream"
        else:
            key, body, kind = _identity(item), _encode_json(_plain(item.value)), "application/json"
        headers = httpx.Headers({"Content-Type": kind, "Accept-Encoding": "identity"})
        headers.update(self._headers)
        headers[self._idempotency_header] = key
        try:
            self._send(body, headers, is_alone=not isinstance(item, list) or len(item) == 1)
        except httpx.TransportError as error:
            untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error) and not self._has_worked
            problem = f"{self.name}: {type(error).__name__}: {self._quotable(str(error))}"
            if untrusted:
                raise ConfigError(f"{problem}. For a private CA, pass ssl_context=.") from None
            raise Unavailable(problem) from None

    def _send(self, body: bytes, headers: httpx.Headers, *, is_alone: bool) -> None:
        with (
            self._clients.borrow() as client,
            client.stream(self._method, self._url, content=body, headers=headers) as response,
        ):
            answer = _read_start(response)
        if response.is_success:
            self._has_worked = True
            return
        status = response.status_code
        message = f"{self.name} answered {status} {httpx.codes.get_reason_phrase(status)}".strip()
        if answer and status >= 400 and status not in (401, 403):  # those tend to echo credentials
            message += f": {self._quotable(answer.decode(errors='replace'), response.request)}"
        # A larger batch is rejected, and so halved: one of its parts may prove the URL.
        if status == 404 and self._doubt and is_alone and not self._has_worked:
            raise self._doubt.fault(message)
        raise fault_for(status, message, response.headers.get("Retry-After"), self._has_worked)

    def _quotable(self, text: str, request: httpx.Request | None = None) -> str:
        """The start of an endpoint's words, without anything secret that it may have echoed."""
        url = self._url
        sent = [request.headers.get("Authorization", "")] if request else []
        words = " ".join([*self._headers.values(), *sent, url.password]).split()
        words += [*url.path.split("/"), *(value for _, value in url.params.multi_items())]
        words += re.split("[/?&=]", url.raw_path.decode())
        for word in sorted(words, key=len, reverse=True):
            if len(word) >= _SHORTEST_SECRET:
                text = text.replace(word, "***")
        return repr(text[:_QUOTED_CHARACTERS])

    @cached_property
    def _ssl_context(self) -> ssl.SSLContext:
        return self._given_ssl_context or httpx.create_ssl_context()

    def _new_client(self) -> httpx.Client:
        return httpx.Client(auth=self._auth, timeout=self._timeout, verify=self._ssl_context)


def _identity(record: Record[Any]) -> str:
    return f"{record.topic}:{record.partition}:{record.offset}:{record.output_index}"


def _plain(value: Any) -> Any:
    return dump_unmasked(value, "json", by_alias=True) if hasattr(value, "model_dump") else value


def _read_start(response: httpx.Response) -> bytes:
    """Reading to the end keeps the connection. The status stands even if the body breaks off."""
    if response.is_stream_consumed:  # by an Auth that looks at answers
        return response.content
    answer = b""
    with suppress(httpx.TransportError):
        for chunk in response.iter_raw():
            answer += chunk
            if len(answer) > _MAX_ANSWER_BYTES:
                break
    return answer


def _checked_url(url: str) -> httpx.URL:
    with suppress(httpx.InvalidURL, TypeError, ValueError):
        parsed = httpx.URL(url)
        if parsed.scheme in ("http", "https") and parsed.host and (parsed.port or 0) < 65_536:
            return parsed
    raise ConfigError(
        "url must look like https://host/path. It is not shown, as it may hold a secret."
    )


def _check_headers(headers: Mapping[str, str]) -> None:
    # The client's own complaint would quote the value.
    for name, value in headers.items():
        if not isinstance(name, str) or not _TOKEN.fullmatch(name):
            raise ConfigError("A header's name must be one word, such as X-Api-Key.")
        if not isinstance(value, str) or not _HEADER_VALUE.fullmatch(value):
            raise ConfigError(
                f"Header {name} must be ASCII text with no line break and no space at either end."
            )


def _checked_auth(auth: object) -> httpx.Auth | None:
    match auth:
        case None | httpx.Auth():
            return auth
        case (str(user), str(password)):
            return httpx.BasicAuth(user, password)
    raise ConfigError(
        "auth must be (user, password) or an httpx.Auth. A token goes in "
        'headers={"Authorization": "Bearer ..."}.'
    )
