"""What HttpSink sends for one call, and what it makes of the answer."""

import logging
import socket
import ssl
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pydantic
import pytest
import trustme

from kpipe import ConfigError, Record, Reject, Unavailable
from kpipe_http import HttpError, HttpSink


def order(offset=1041, value=None):
    return Record(value or {"id": offset}, topic="orders", partition=3, offset=offset)


@pytest.fixture
def sink(endpoint):
    with ExitStack() as stack:
        yield lambda url=endpoint.url, **options: stack.enter_context(HttpSink(url, **options))


def test_record_goes_as_json_under_its_idempotency_key(endpoint, sink):
    sink(f"{endpoint.url}/orders?v=2", method="put", auth=("app", "pw"))(order())
    [request] = endpoint.requests
    assert (request.method, request.path, request.body) == ("PUT", "/orders?v=2", b'{"id":1041}')
    assert request.headers["Content-Type"] == "application/json"
    assert request.headers["Idempotency-Key"] == "orders:3:1041:0"
    assert request.headers["Authorization"] == "Basic YXBwOnB3"


def test_bytes_go_as_they_are_and_given_headers_win(endpoint, sink):
    sink(headers={"content-type": "text/csv"}, idempotency_header="X-Id")(order(value=b"1,\xff"))
    [request] = endpoint.requests
    assert (request.body, request.headers.get_all("Content-Type")) == (b"1,\xff", ["text/csv"])
    assert request.headers["X-Id"] == "orders:3:1041:0"


def test_batch_is_an_array_whose_key_follows_its_members(endpoint, sink):
    send = sink()
    for offsets in ([1, 2], [1, 2], [1, 3]):
        send([order(n) for n in offsets])
    first, again, other = (each.headers["Idempotency-Key"] for each in endpoint.requests)
    assert first == again != other
    assert endpoint.values()[0] == [{"id": 1}, {"id": 2}]


def test_model_goes_as_its_json(endpoint, sink):
    class Order(pydantic.BaseModel):
        order_id: int = pydantic.Field(alias="orderId")

    record = order(value=Order(orderId=7))
    sink()(record)
    sink()([record])
    assert endpoint.values() == [{"orderId": 7}, [{"orderId": 7}]]


def test_value_that_is_not_json_is_rejected_unsent(endpoint, sink):
    with pytest.raises(Reject, match="JSON"):
        sink()(order(value={"total": float("nan")}))
    assert endpoint.requests == []


@pytest.mark.parametrize(
    ("status", "at_first", "later"),
    [
        *[(status, Unavailable, Unavailable) for status in (429, 502, 503, 504, None)],
        *[(status, ConfigError, Unavailable) for status in (401, 403)],
        (404, Unavailable, Reject),
        *[(status, Reject, Reject) for status in (400, 409, 413, 422)],
        *[(status, HttpError, HttpError) for status in (500, 501)],
        (307, ConfigError, HttpError),
    ],
)
def test_status_decides_what_happens_to_the_record(endpoint, sink, status, at_first, later):
    answers = iter([status, 200, status])
    endpoint.answer = lambda request: (next(answers), {"Location": "/elsewhere"}, b"")
    send = sink()
    with pytest.raises(at_first, match=str(status or "disconnected")):
        send(order())
    send(order())
    with pytest.raises(later):
        send(order())


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("7", 7), ("date", 60), ("999999", 3600), ("-1", None), ("nan", None), ("soon", None)],
)
def test_retry_after_is_passed_on(endpoint, sink, header, seconds):
    if header == "date":
        header = format_datetime(datetime.now(UTC) + timedelta(seconds=60), usegmt=True)
        seconds = pytest.approx(50, abs=10)
    endpoint.answer = lambda request: (429, {"Retry-After": header}, b"")
    with pytest.raises(Unavailable) as caught:
        sink()(order())
    assert caught.value.retry_after == seconds


@pytest.mark.parametrize(("listens", "reason"), [(False, "ConnectError"), (True, "ReadTimeout")])
def test_refused_or_silent_connection_is_an_outage(sink, listens, reason):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listens:
            server.listen()
        with pytest.raises(Unavailable, match=reason):
            sink(f"http://127.0.0.1:{server.getsockname()[1]}", timeout=0.3)(order())


def test_certificate_is_checked(endpoint, sink):
    authority = trustme.CA()
    serving, trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").configure_cert(serving)
    authority.configure_trust(trusting)
    endpoint.socket = serving.wrap_socket(endpoint.socket, server_side=True)
    url = endpoint.url.replace("http", "https")
    with pytest.raises(ConfigError, match="ssl_context"):
        sink(url)(order(1))
    sink(url, ssl_context=trusting)(order(2))
    assert endpoint.values() == [{"id": 2}]


def test_requests_overlap_on_a_bounded_number_of_connections(endpoint, sink):
    three_at_once = threading.Barrier(3, timeout=30)
    endpoint.answer = lambda request: (three_at_once.wait(), 204)[1]
    with ThreadPoolExecutor(12) as threads:
        list(threads.map(sink(concurrency=3), [order(n) for n in range(3)] * 4))
    assert len({request.client for request in endpoint.requests}) == 3


def test_huge_answer_is_not_read_to_its_end(endpoint, sink):
    endpoint.answer = lambda request: (422, {"Content-Length": 10**12}, b"no\x1b" * 100_000)
    with pytest.raises(Reject, match=r"422.*'no\\x1bno") as caught:
        sink(timeout=600)(order())
    assert len(str(caught.value)) < 1000


@pytest.mark.parametrize("status", [400, 401, 500, 503, None])
def test_no_secret_is_shown_even_if_the_endpoint_echoes_it(endpoint, sink, caplog, status):
    caplog.set_level(logging.DEBUG)
    endpoint.answer = lambda request: (
        status,
        {},
        f"{request.path} {request.headers['X-Key']} {request.headers['Authorization']}".encode(),
    )
    url = endpoint.url.replace("//", "//app:sesame-1@") + "/hooks/sesame-2?token=sesame%2B3"
    send = sink(url, headers={"X-Key": "Token sesame-4"})
    with pytest.raises((Reject, ConfigError, HttpError, Unavailable)) as caught:
        send(order())
    shown = "".join(traceback.format_exception(caught.value)) + repr(send) + caplog.text
    assert "sesame" not in shown
    assert endpoint.requests[0].headers["Authorization"].split()[1] not in shown


@pytest.mark.parametrize(
    "options",
    [
        {"url": "127.0.0.1/sesame"},
        {"url": "ftp://127.0.0.1/sesame"},
        {"url": "http://app:sesame/x@127.0.0.1"},
        {"url": None},
        {"headers": {"X-Key": "sesame\n"}},
        {"headers": {"X-Key: sesame": ""}},
        {"headers": "X-Key: sesame"},
        {"auth": "sesame"},
        {"method": "GET /"},
        {"concurrency": 0},
        {"timeout": 0},
        {"not_found": "drop"},
        {"ssl_context": False},
    ],
)
def test_bad_option_is_refused_when_built_without_being_shown(options):
    with pytest.raises(ConfigError) as caught:
        HttpSink(**{"url": "http://127.0.0.1", **options})
    assert "sesame" not in "".join(traceback.format_exception(caught.value))


def test_installing_the_plugin_imports_no_client():
    code = "import sys, kpipe_http; kpipe_http.kpipe_sinks(); print('httpx' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_a_secrets_mask_is_not_sent(endpoint, sink):
    class Login(pydantic.BaseModel):
        password: pydantic.SecretStr

    with pytest.raises(Reject, match="password` is a secret"):
        sink()(order(value=Login(password="hunter2")))
    assert not endpoint.requests
