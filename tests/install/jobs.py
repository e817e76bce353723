"""What each extra is for, done once by the installed kpipe: `python jobs.py base avro ...`.

It runs in the environment under test, which has neither pytest nor the rest of this folder.
"""

import base64
import gzip
import json
import os
import sys
import threading
import time
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.request import Request, urlopen

import kpipe
from kpipe.testing import Broker

ORDER = {"id": 7}


def consume(broker, source, payloads, **options):
    values = []
    broker.produce("in", payloads)
    source("in", broker.config(), **options).to_custom(values.append).run(until_caught_up=True)
    return values


def one_order(broker):
    broker.produce("in", [ORDER])
    return kpipe.json("in", broker.config())


@contextmanager
def endpoint():
    """Yields its URL, and the last body that was posted to each path."""
    bodies = {}

    class Post(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Post) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", bodies


def base(broker):
    async def double(order):
        return {"id": order["id"] * 2}

    broker.create_topic("out")
    one_order(broker).pipe(double).to_kafka("out").run(until_caught_up=True)
    assert [record.value for record in broker.read("out")] == [{"id": 14}]
    assert broker.committed("in") == {0: 1}


def avro(broker):
    schema = {"type": "record", "name": "Order", "fields": [{"name": "id", "type": "long"}]}
    assert consume(broker, kpipe.avro, [b"\x0e"], schema=schema) == [ORDER]


def protobuf(broker):
    from google.type.money_pb2 import Money

    assert consume(broker, kpipe.protobuf, [b"\x10\x07"], schema=Money) == [Money(units=7)]


def codecs(broker):
    from kpipe_codecs import AesGcm, Lz4, Snappy, Zstd

    key = os.urandom(32)
    os.environ["KPIPE_AES_GCM_KEYS"] = f"v1:{base64.b64encode(key).decode()}"
    payload = gzip.compress(json.dumps(ORDER).encode())
    for codec in (Zstd(), Lz4(), Snappy(), AesGcm({"v1": key})):
        payload = codec.encode(payload)
    names = ["aes-gcm", "snappy", "lz4", "zstd", "gzip"]
    assert consume(broker, kpipe.json, [payload], codecs=names) == [ORDER]


def confluent_sr(broker):
    framed = b"\0\0\0\0\1" + json.dumps(ORDER).encode()
    assert consume(broker, kpipe.json, [framed], registry=os.environ["REGISTRY_URL"]) == [ORDER]


def postgres(broker):
    import psycopg

    dsn, table = os.environ["DSN"], f"orders_{uuid.uuid4().hex}"
    with psycopg.connect(dsn, autocommit=True) as database:
        database.execute(f"CREATE TABLE {table} (id integer)")
        pipeline = one_order(broker).to_batch("postgres", dsn=dsn, table=table, exactly_once=True)
        pipeline.run(until_caught_up=True)
        assert database.execute(f"SELECT id FROM {table}").fetchall() == [(7,)]


def http(broker):
    with endpoint() as (url, bodies):
        one_order(broker).to_custom("http", url=f"{url}/orders").run(until_caught_up=True)
    assert json.loads(bodies["/orders"]) == ORDER


def otel(broker):
    with endpoint() as (url, bodies):
        os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = url
        one_order(broker).with_metrics().with_tracer().to_console().run(until_caught_up=True)
        from opentelemetry import metrics

        metrics.get_meter_provider().shutdown()  # or it would export at exit, to a closed port
    assert b"process in" in bodies["/v1/traces"]
    assert b"kpipe.consumer.messages.processed" in bodies["/v1/metrics"]


def admin(broker):
    import socket

    import uvicorn

    from kpipe_admin import Fleet, create_app

    secret = os.environ["KPIPE_ADMIN_SECRET"] = uuid.uuid4().hex
    broker.create_topic("kpipe.admin")
    pipeline = one_order(broker).with_name("charge-orders").with_admin(interval=0.2).to_console()
    listener = socket.create_server(("127.0.0.1", 0))

    def get(path):
        url = f"http://127.0.0.1:{listener.getsockname()[1]}{path}"
        with urlopen(Request(url, headers={"Authorization": f"Bearer {secret}"})) as answer:
            return answer.read()

    with pipeline.start(), Fleet(broker.config()) as fleet:
        server = uvicorn.Server(uvicorn.Config(create_app(fleet, token=secret)))
        threading.Thread(target=server.run, args=[[listener]], daemon=True).start()
        assert b"dashboard.js" in get("/")
        while b"charge-orders" not in get("/api/consumers"):  # the caller's timeout ends this
            time.sleep(0.1)


def msk_iam(_):
    """Signing is arithmetic on the keys, which are made up. Nothing is sent."""
    import kpipe_msk_iam

    os.environ.update(
        AWS_ACCESS_KEY_ID="MADEUPKEY",
        AWS_SECRET_ACCESS_KEY="made-up-secret",
        AWS_EC2_METADATA_DISABLED="true",
    )
    token, _ = kpipe_msk_iam.msk_iam("eu-west-1")["oauth_cb"](None)
    signed = base64.urlsafe_b64decode(token + "==").decode()
    assert "MADEUPKEY" in signed
    assert "X-Amz-Signature" in signed


if __name__ == "__main__":
    assert kpipe.__file__.startswith(sys.prefix), kpipe.__file__
    for name in sys.argv[1:]:
        with Broker() as broker:
            globals()[name.replace("-", "_")](broker)
