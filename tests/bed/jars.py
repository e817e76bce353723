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
POM = Path(__file__).with_name("pom.xml")


class KafkaUnavailable(Exception):
    """Kafka cannot run on this machine. The message says what to install."""


@cache
def find_java():
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=home and str(Path(home, "bin")))
    if java:
        banner = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
        major = re.search(r'version "(\d+)', banner)
        if major and int(major[1]) >= 17:
            return java
    raise KafkaUnavailable(
        f"Apache Kafka needs Java 17 or newer, and {'JAVA_HOME' if home else 'PATH'} has none: "
        "install it (Debian: apt install default-jre-headless)"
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
    maven = shutil.which("mvn")
    if not maven:
        raise KafkaUnavailable(
            "Apache Kafka is fetched with Maven: install it (Debian: apt install maven)"
        )
    shutil.copy(POM, scratch)
    command = [maven, "--batch-mode", "--quiet", f"-Dkafka.version={KAFKA_VERSION}"]
    result = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
    if result.returncode:
        raise KafkaUnavailable(
            f"Maven could not fetch Apache Kafka {KAFKA_VERSION}; check its access to Maven "
            f"Central:\n{result.stdout[:1000]}{result.stderr[:1000]}"
        )
    return scratch / "target" / "dependency"
