"""Schema registries on loopback: a real Apicurio, and a stand-in for what that cannot show."""

import json
import re
import tarfile
import tempfile
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from filelock import FileLock
from platformdirs import user_cache_path

from tests.bed.jars import find_java, maven
from tests.bed.kafka import QUICK_START_FLAGS
from tests.bed.server import Server
from tests.bed.waiting import wait_until

APICURIO = "io.apicurio:apicurio-registry-app:2.3.1.Final:tar.gz:all"


def maven_artifact(coordinates):
    """Return a cached folder that holds the artifact, unpacked if it is a tar file."""
    folder = user_cache_path("kpipe-tests", ensure_exists=True) / coordinates.replace(":", "-")
    with FileLock(f"{folder}.lock"):
        if folder.exists():
            return folder
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            fetched = Path(scratch, "fetched")
            options = [f"-Dartifact={coordinates}", f"-DoutputDirectory={fetched}"]
            maven(coordinates, "copy", *options, cwd=scratch)
            for archive in fetched.glob("*.tar.gz"):
                with tarfile.open(archive) as tar:
                    tar.extractall(fetched)
                archive.unlink()
            return fetched.rename(folder)


class Apicurio(Server):
    """`url` is that of its Confluent-compatible API. It keeps its schemas in memory."""

    name = "Apicurio"

    def start(self):
        [jar] = maven_artifact(APICURIO).glob("*-runner.jar")
        settings = ["http.host=127.0.0.1", "http.port=0", "oidc.tenant-enabled=false"]
        flags = ["-Xmx400m", *QUICK_START_FLAGS, *(f"-Dquarkus.{s}" for s in settings)]
        self._process = self._launch([find_java(), *flags, "-jar", jar], cwd=self._make_folder())
        self.url = wait_until(self._address, timeout=90)[1] + "/apis/ccompat/v6"
        return self

    def _address(self):
        if not self._running():
            raise self._failure("did not start")
        return re.search(r"Listening on: (http://\S+)\s", self.log_file.read_text())


class StandInRegistry:
    """The few calls of Confluent's API that clients use, with faults on demand.

    - `requests`: the path and query of each request so far; `last_headers`: those of the latest.
    - `fault`: `(status, body)` or `(status, body, headers)`, the answer to every request.
    - `answering`: clear this event to hold requests, and set it to let them go.
    - `stop()` refuses connections; `start()` comes back on the same port.
    """

    def __init__(self, tls=None):
        self.requests = []
        self.last_headers = None
        self.fault = None
        self.answering = threading.Event()
        self.answering.set()
        self._versions = []
        self._tls = tls
        self._port = 0
        self._server = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.answering.set()
        self.stop()

    @property
    def url(self):
        return f"{'https' if self._tls else 'http'}://127.0.0.1:{self._port}"

    def start(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", self._port), _Handler)
        self._server.registry = self
        self._server.handle_error = lambda *_: None  # clients hang up on purpose
        self._port = self._server.server_port
        if self._tls:
            self._server.socket = self._tls.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def stop(self):
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None

    def add(self, subject, schema, type="AVRO", references=(), **extra):
        """Register a version, and return its id.

        A reference is `(name, subject, version)`. `serialized=` is the schema that
        `?format=serialized` gets; any other keyword goes into the replies.
        """
        schema_id = len(self._versions) + 1
        self._versions.append(
            {
                "id": schema_id,
                "guid": str(uuid.UUID(int=schema_id)),
                "subject": subject,
                "version": len(self._find(subject=subject)) + 1,
                "schema": schema if isinstance(schema, str) else json.dumps(schema),
                "references": [
                    {"name": name, "subject": target, "version": version}
                    for name, target, version in references
                ],
                **({} if type == "AVRO" else {"schemaType": type}),
                **extra,
            }
        )
        return schema_id

    def answer(self, target, body):
        self.requests.append(target)
        self.answering.wait()
        if self.fault:
            return self.fault
        address = urlsplit(target)
        match [unquote(part) for part in address.path.split("/")[1:]]:
            case ["schemas", "ids", schema_id]:
                found, code = self._find(id=schema_id), 40403
            case ["schemas", "guids", guid]:
                found, code = self._find(guid=guid), 40403
            case ["subjects", subject, "versions", "latest"]:
                found, code = self._find(subject=subject), 40401
            case ["subjects", subject, "versions", version]:
                found, code = self._find(subject=subject, version=version), 40402
            case ["subjects", subject, *versions] if body:
                if versions and not self._find(subject=subject, schema=body["schema"]):
                    references = [
                        (r["name"], r["subject"], r["version"]) for r in body.get("references", ())
                    ]
                    self.add(subject, body["schema"], body.get("schemaType", "AVRO"), references)
                found, code = self._find(subject=subject, schema=body["schema"]), 40403
            case _:
                found, code = [], 404
        if not found:
            return 404, {"error_code": code, "message": "Not found"}
        reply = dict(found[-1])
        serialized = reply.pop("serialized", None)
        if serialized and ("format", "serialized") in parse_qsl(address.query):
            reply["schema"] = serialized
        return 200, reply

    def _find(self, **wanted):
        return [v for v in self._versions if all(str(v[k]) == wanted[k] for k in wanted)]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.registry.last_headers = self.headers
        status, reply, *headers = self.server.registry.answer(self.path, sent and json.loads(sent))
        body = json.dumps(reply).encode()
        self.send_response(status)
        for name, value in dict(*headers, **{"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass
