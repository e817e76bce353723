"""Calls the registry, and says whose fault a failure is."""

import re
import ssl
from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any

import httpx

from kpipe import ConfigError, Reject, Unavailable

MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"
_HEADER_VALUE = re.compile(r"[!-~]+( +[!-~]+)*")

File = str | PathLike[str]


class NotFound(Reject):
    """The registry itself says that it has no such subject, version or schema."""


class Rest:
    """Blocks. It keeps no connection, since calls are rare, so there is nothing to close."""

    def __init__(
        self,
        url: str,
        basic: tuple[str, str] | None,
        token: str | Callable[[], str] | None,
        headers: Mapping[str, str],
        tls: ssl.SSLContext | None,
        timeout_seconds: float,
    ) -> None:
        address = _parse_url(url)
        if address.userinfo and basic is None:
            basic = address.username, address.password
        if basic and token:
            raise ConfigError("Give the registry a username and password or a token, not both.")
        for name, value in headers.items():
            _check_header(f"header {name!r}", value)
        if isinstance(token, str):
            _check_header("token", token)
        self.url = str(address.copy_with(userinfo=b"")).rstrip("/")
        self._basic = basic
        self._token = token
        self._headers = {"Accept": MEDIA_TYPE, "Content-Type": MEDIA_TYPE, **headers}
        self._secrets = [*(basic or ())[1:], *headers.values()]
        self._tls = tls
        self._timeout_seconds = timeout_seconds
        self._methods_allowed: set[str] = set()

    def call(self, path: str, query: Mapping[str, str], body: object = None) -> dict[str, Any]:
        """A GET, or with `body` a POST."""
        method = "GET" if body is None else "POST"
        place = f"Schema Registry {self.url} ({method} {path})"
        token = self._current_token()
        bearer = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            self._tls = self._tls or httpx.create_ssl_context()
            with httpx.Client(verify=self._tls, timeout=self._timeout_seconds) as client:
                response = client.request(
                    method,
                    self.url + path,
                    params=query,
                    json=body,
                    headers=self._headers | bearer,
                    auth=self._basic,
                )
        except (httpx.HTTPError, OSError) as error:
            why = self._hide(f"{type(error).__name__}: {error}", token)
            if re.search("CERTIFICATE|UNKNOWN_CA|WRONG_VERSION_NUMBER", why):
                advice = "Check the URL's scheme, ca_file and cert_file."
                raise self._refusal(method, f"{place}: {why}. {advice}") from None
            raise Unavailable(f"{place} cannot be reached: {why}") from None

        reply = _json_object(response)
        status = response.status_code
        if response.is_success and ("schema" if body is None else "id") in reply:
            self._methods_allowed.add(method)
            return reply
        if status not in (401, 403) and isinstance(said := reply.get("message"), str):
            said = f" {self._hide(said, token)[:300]!r}"
        else:
            said = ""  # a refusal may quote the credentials
        answer = f"{place} answered {status}{said}."
        if status in (408, 429) or status >= 500:
            wait = response.headers.get("Retry-After", "")
            raise Unavailable(answer, retry_after=int(wait) if wait.isdecimal() else None)
        if status == 404 and reply.get("error_code") in range(40401, 40500):
            self._methods_allowed.add(method)
            raise NotFound(answer)
        if status in (401, 403):
            raise self._refusal(method, f"{answer} Check the credentials and their permissions.")
        if status in (409, 422):
            raise ConfigError(answer)
        if response.is_success:
            raise self._refusal(method, f"{answer} That is no registry's reply: check the URL.")
        raise ConfigError(f"{answer} Check the URL, and that this registry offers that call.")

    def _refusal(self, method: str, message: str) -> Exception:
        """What never worked is misconfigured. What stops working is an outage."""
        return Unavailable(message) if method in self._methods_allowed else ConfigError(message)

    def _current_token(self) -> str | None:
        if not callable(self._token):
            return self._token
        try:
            token = self._token()
        except Unavailable, ConfigError:
            raise
        except Exception as error:
            # Only its type: the text may quote a client secret.
            failure = f"The registry's token function raised {type(error).__name__}."
            raise self._refusal("GET", failure) from None
        _check_header("token", token)
        return token

    def _hide(self, text: str, token: str | None) -> str:
        for secret in filter(None, [token, *self._secrets]):
            text = text.replace(secret, "***")
        return text


def tls_context(
    ca_file: File | None, cert_file: File | None, key_file: File | None, key_password: str | None
) -> ssl.SSLContext | None:
    if key_file and not cert_file:
        raise ConfigError("The registry's key_file needs a cert_file.")
    if not (ca_file or cert_file):
        return None
    try:
        tls = ssl.create_default_context(cafile=ca_file) if ca_file else httpx.create_ssl_context()
        if cert_file:
            # With no password at all, OpenSSL would prompt on the terminal.
            tls.load_cert_chain(cert_file, key_file, key_password or "")
    except OSError as error:
        files = ", ".join(str(file) for file in (ca_file, cert_file, key_file) if file)
        raise ConfigError(
            f"The registry's TLS files ({files}) cannot be loaded: {error}. "
            "Give PEM files, and key_password if the key is encrypted."
        ) from None
    return tls


def _parse_url(url: str) -> httpx.URL:
    try:
        address = httpx.URL(url)
    except httpx.InvalidURL, TypeError:
        address = httpx.URL()
    # An unescaped / ? or # in a password pushes the rest of it into one of these parts.
    has_stray_text = b"@" in address.raw_path or address.query or address.fragment
    if address.scheme not in ("http", "https") or not address.host or has_stray_text:
        raise ConfigError(
            "The registry's URL must look like http://localhost:8081 or "
            "https://user:password@host/path, with the password percent-encoded."
        )
    return address


def _check_header(what: str, value: object) -> None:
    if not isinstance(value, str) or not _HEADER_VALUE.fullmatch(value):
        raise ConfigError(f"The registry's {what} must be printable ASCII text with no line break.")


def _json_object(response: httpx.Response) -> dict[str, Any]:
    try:
        reply = response.json()
    except ValueError:
        return {}
    return reply if isinstance(reply, dict) else {}
