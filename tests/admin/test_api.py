import httpx
import pytest
from fastapi import FastAPI

from kpipe_admin import create_app
from tests.admin.conftest import TOKEN
from tests.bed.waiting import wait_until


@pytest.fixture
def client(site):
    """The application, mounted in another."""
    host = FastAPI()
    host.mount("/ops", create_app(site.fleet, token=TOKEN))
    headers = {"Authorization": f"Bearer {TOKEN}"}
    with httpx.Client(base_url=f"{site.serve(host)}/ops", headers=headers, timeout=30) as client:
        yield client


def test_offsets_are_previewed_then_confirmed(site, client, caplog):
    site.produce(range(4))
    site.start()
    wait_until(
        lambda: (
            [p["committed"] for p in client.get("/api/consumers").json()[0]["partitions"]] == [2, 2]
        )
    )
    asked = {"target": {"group": site.group}, "to": "earliest", "partitions": [1]}
    plan = client.post("/api/offsets/preview", json=asked).json()
    assert plan["moves"] == [{"topic": site.topic, "partition": 1, "offset": 0, "committed": 2}]
    assert client.post("/api/offsets", json=plan).json()["ok"]
    wait_until(lambda: sorted(site.seen) == [0, 1, 1, 2, 3, 3])
    assert f"the API's client at 127.0.0.1 asks for move {site.topic}[1]@0" in caplog.text
    assert TOKEN not in caplog.text

    assert (
        client.post("/api/offsets/preview", json=asked | {"to": "2030-01-31T09:00"}).status_code
        == 422
    )
    assert (
        client.post("/api/pause", json={"target": {"grop": "x", "topic": site.topic}}).status_code
        == 422
    )
    unknown = client.post("/api/pause", json={"target": {"group": "typo"}})
    assert unknown.status_code == 409
    assert site.group in unknown.json()["detail"]


def test_every_route_needs_the_token(client):
    paths = client.get("/api/openapi.json").json()["paths"]
    routes = [(method, path) for path, methods in paths.items() for method in methods]
    assert len(routes) == 8
    for method, path in [*routes, ("get", "/api/openapi.json")]:
        for wrong in (b"", b"Bearer", f"Bearer {TOKEN}x".encode(), TOKEN.encode(), b"Bearer \xe9"):
            assert client.request(method, path, headers={"Authorization": wrong}).status_code == 401
    page = client.get("/", headers={"Authorization": ""})
    assert "frame-ancestors 'none'" in page.headers["content-security-policy"]
    assert page.status_code == 200


def test_other_origins_and_large_requests_cannot_act(site, client):
    [handle] = site.start()
    body = {"target": {"group": site.group}}
    for headers in (
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
    ):
        assert client.post("/api/pause", json=body, headers=headers).status_code == 403
    assert client.post("/api/pause", json=body | {"pad": "x" * 600_000}).status_code == 413
    assert client.post("/api/pause", content=iter([b"{}"])).status_code == 411
    assert not handle.health().paused_by
    own = {"Origin": f"http://{client.base_url.netloc.decode()}"}
    assert client.post("/api/pause", json=body, headers=own).json()["ok"]
    assert handle.health().state == "paused"


def test_a_token_is_generated_and_printed_if_none_is_set(site, capsys, monkeypatch):
    monkeypatch.delenv("KPIPE_ADMIN_TOKEN", raising=False)
    url = f"{site.serve(create_app(site.fleet))}/api/openapi.json"
    token = capsys.readouterr().err.split("The admin token is ")[1].split()[0]
    assert httpx.get(url).status_code == 401
    assert httpx.get(url, headers={"Authorization": f"Bearer {token}"}).status_code == 200
