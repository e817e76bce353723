"""Every command that reaches a cluster logs in as its pipeline does."""

import os
import subprocess
import sys

import pytest

from tests.security.secured import KEY_PASSWORD, PASSWORD

APP = """
import os
import kpipe

config = None
if os.environ.get("KPIPE_KAFKA_SASL_MECHANISM") == "OAUTHBEARER":
    config = {{"oauth_cb": lambda _: {token!r}}}

def invert(number):
    return 1 / (number or int(os.environ.get("MENDED", 0)))

stream = kpipe.json({source!r}, config).pipe(invert).with_dead_letter_topic({dead!r})
pipeline = stream.to_kafka({out!r})
"""


class Shell:
    """Runs commands with `config` in the environment, as a deployment would."""

    def __init__(self, secured, config, folder):
        self.group, self._folder = config.pop("group.id"), folder
        self.source, self.out, self.dead = (secured.open.topic() for _ in range(3))
        secured.open.produce(self.source, [4, 0])
        token = config.pop("oauth_cb", lambda _: None)(None)
        (folder / "app.py").write_text(APP.format(token=token, **vars(self)))
        self._secrets = [config.get("sasl.password", PASSWORD), KEY_PASSWORD, *(token or ())[:1]]
        self._environment = {
            **os.environ,
            "KAFKA_BOOTSTRAP_SERVERS": config.pop("bootstrap.servers"),
            "KAFKA_CONSUMER_GROUP": self.group,
            **{f"KPIPE_KAFKA_{key.upper().replace('.', '_')}": config[key] for key in config},
        }

    def __call__(self, line, status=0, **variables):
        result = subprocess.run(
            [sys.executable, "-c", "from kpipe.cli import main; main()", *line.split()],
            cwd=self._folder,
            env=self._environment | variables,
            capture_output=True,
            text=True,
        )
        shown = result.stdout + result.stderr
        assert result.returncode == status, shown
        assert not any(secret in shown for secret in self._secrets)
        return shown


def test_every_command_works_on_a_secured_cluster(secured, tmp_path):
    kpipe, cluster = Shell(secured, secured.login("SCRAM-SHA-512"), tmp_path), secured.open

    kpipe("run app:pipeline --until-caught-up")
    assert kpipe.source in kpipe("lag app:pipeline")
    assert "ZeroDivisionError" in kpipe("dlq list app:pipeline")
    kpipe("dlq replay app:pipeline --execute", MENDED="2")
    assert sorted(message.value() for message in cluster.read(kpipe.out)) == [b"0.25", b"0.5"]
    kpipe("rewind app:pipeline --to earliest --execute")
    assert cluster.committed(kpipe.group, kpipe.source) == {0: 0}
    kpipe(f"skip app:pipeline {kpipe.source}[0]@0 --execute")
    assert cluster.committed(kpipe.group, kpipe.source) == {0: 1}
    (tmp_path / "more.jsonl").write_text('{"note": "sent by hand"}\n')
    kpipe(f"produce {kpipe.source} more.jsonl")
    assert "sent by hand" in kpipe(f"tail {kpipe.source}")


@pytest.mark.parametrize("way", ["PLAIN", "OAUTHBEARER", "mutual TLS"])
def test_a_command_logs_in_each_way(secured, way, tmp_path):
    kpipe = Shell(secured, secured.login(way), tmp_path)

    assert '"value":4' in kpipe(f"peek app:pipeline {kpipe.source}[0]@0 --json").replace(" ", "")


def test_tail_and_produce_borrow_a_pipelines_token(secured, tmp_path):
    kpipe = Shell(secured, secured.login("OAUTHBEARER"), tmp_path)
    (tmp_path / "more.jsonl").write_text('"sent by hand"\n')

    kpipe(f"produce {kpipe.out} more.jsonl --app app:pipeline")
    assert "sent by hand" in kpipe(f"tail {kpipe.out} --app app:pipeline")


def test_a_command_says_that_the_password_is_wrong(secured, tmp_path):
    kpipe = Shell(secured, secured.with_password("PLAIN", "not-the-password"), tmp_path)

    assert "Invalid username or password" in kpipe("lag app:pipeline", status=1)
