"""Apache Kafka's jars, fetched once with Maven into the user's cache folder."""

import os
import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

KAFKA_VERSION = "4.4.0"
DEPENDENCY_PLUGIN = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0"
POM = Path(__file__).with_name("pom.xml")


class KafkaUnavailable(Exception):
    """Kafka cannot run on this machine. The message says what to install."""


def _tool(name, path, version_after, lowest, advice):
    """The program, if the version in its banner is `lowest` or newer."""
    if program := shutil.which(name, path=path):
        done = subprocess.run([program, "-version"], capture_output=True, text=True)
        found = re.search(rf"{version_after}(\d[\d.]*)", done.stdout + done.stderr)
        if found and tuple(map(int, found[1].split("."))) >= lowest:
            return program
    raise KafkaUnavailable(advice)


@cache
def find_java():
    home = os.environ.get("JAVA_HOME")
    advice = f"Install Java 25 or newer: {'JAVA_HOME' if home else 'PATH'} has none"
    return _tool("java", home and str(Path(home, "bin")), 'version "', (25,), advice)


def maven(what, goal, *options, cwd):
    """Runs a goal of the dependency plugin, to fetch `what`."""
    advice = f"Install Maven 3.10 or newer, which fetches {what}: PATH has none"
    program = _tool("mvn", None, "Apache Maven ", (3, 10), advice)
    command = [program, "--batch-mode", "--quiet", f"{DEPENDENCY_PLUGIN}:{goal}", *options]
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if result.returncode:
        raise KafkaUnavailable(
            f"Maven could not fetch {what}; check its access to Maven Central:\n"
            f"{result.stdout[:1000]}{result.stderr[:1000]}"
        )


def kafka_jars():
    """Return the folder of jars. It appears whole or not at all."""
    jars = user_cache_path("kpipe-tests", ensure_exists=True) / f"kafka-{KAFKA_VERSION}"
    with FileLock(f"{jars}.lock"):
        if not jars.exists():
            with tempfile.TemporaryDirectory(dir=jars.parent) as scratch:
                _fetch(Path(scratch)).rename(jars)
    return jars


def _fetch(scratch):
    shutil.copy(POM, scratch)
    version = f"-Dkafka.version={KAFKA_VERSION}"
    maven(f"Apache Kafka {KAFKA_VERSION}", "copy-dependencies", version, cwd=scratch)
    return scratch / "target" / "dependency"
