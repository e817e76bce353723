"""A cached virtualenv for each program, outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kpipe" / "benchmarks"
# The newest Python that each, with its libraries, has wheels for. The rest run on this one.
OLDER_PYTHONS = {"bytewax": "3.12", "quix": "3.14", "pyrallel": "3.14"}

KPIPE_FOLDERS = ["", "offset_stores/postgres", "sinks/postgres"]
KPIPE_FOLDERS += ["formats/avro", "formats/protobuf", "plugins/confluent-sr", "plugins/otel"]
KPIPE_FOLDERS += ["plugins/admin", "formats/codecs", "sinks/http"]
BARE = ["confluent-kafka", "orjson", "uvloop", "psycopg[binary]", "fastavro", "protobuf"]
MODELS = ["msgspec", "pydantic"]
SERVICE = ["fastapi", "uvicorn", "httptools"]
REQUIREMENTS = {
    "kpipe": [f"--editable={ROOT / folder}" for folder in KPIPE_FOLDERS] + MODELS + SERVICE,
    "bare": [*BARE, "httpx", *MODELS, *SERVICE],
    "quix": ["quixstreams[avro,postgresql,protobuf]==3.28.2", *MODELS],
    "bytewax": ["bytewax[kafka]==0.21.1", "orjson", *MODELS],
    "arroyo": ["sentry-arroyo==2.52.0", "orjson"],
    "faststream": ["faststream[confluent]==0.7.9", "orjson", "uvloop"],
    "pyrallel": ["pyrallel-consumer==1.0.0", "orjson", "uvloop"],
}
CLIENT_PACKAGES = ["confluent-kafka", "orjson", "uvloop", "psycopg", "psycopg2-binary"]
CLIENT_PACKAGES += ["fastavro", "protobuf"]


def uv(*arguments):
    command = [sys.executable, "-m", "uv", "--quiet", "--system-certs", *arguments]
    return subprocess.check_output(command, text=True)


@cache
def base_python(program):
    if not (version := OLDER_PYTHONS.get(program)):
        return sys._base_executable
    # The variable makes a pyenv shim answer even when another version is selected.
    command = [f"python{version}", "-c", "import sys; print(sys.executable)"]
    if shutil.which(command[0]):
        environment = os.environ | {"PYENV_VERSION": version}
        found = subprocess.run(command, env=environment, capture_output=True, text=True)
        if found.returncode == 0:
            return found.stdout.strip()
    sys.exit(f"{program} needs python{version} on PATH. Try `pyenv install {version}`.")


@cache
def python_for(program, kpipe_python=None):
    """The program's interpreter. Its environment is rebuilt when what it is made from changes."""
    if program == "kpipe" and kpipe_python:
        return kpipe_python
    folder = CACHE / program
    python, stamp = folder / "bin" / "python", folder / "made-from.txt"
    recipe = [base_python(program), *REQUIREMENTS[program]]
    if program == "kpipe":
        recipe.append((ROOT / "pyproject.toml").read_text())
    if not stamp.exists() or stamp.read_text() != repr(recipe):
        print(f"Installing {program} in {folder}", file=sys.stderr)
        uv("venv", "--allow-existing", "--no-project", "--python", base_python(program), folder)
        wanted = REQUIREMENTS[program]
        uv("pip", "install", "--exact", "--compile-bytecode", "--python", python, *wanted)
        stamp.write_text(repr(recipe))
    return python


def versions(program):
    """Python, the program's own package and the client libraries, as installed."""
    python = python_for(program)
    wanted = [program, *CLIENT_PACKAGES]
    wanted += [line.split("==")[0].split("[")[0] for line in REQUIREMENTS[program]]
    packages = json.loads(uv("pip", "list", "--format", "json", "--python", python))
    found = [f"{each['name']} {each['version']}" for each in packages if each["name"] in wanted]
    return ", ".join([subprocess.check_output([python, "-V"], text=True).strip(), *found])
