"""Writes the requirement files that tox.ini names, so that a new plugin needs no line there."""

from pathlib import Path

from tox.plugin import impl

ROOT = Path(__file__).parent.resolve()


@impl
def tox_add_core_config(core_conf):
    packages = ROOT.glob("*/*/kpipe_*/__init__.py")
    folders = {file.parents[1] for file in packages}
    files = {
        "plugins.txt": [f"-e {f.as_uri()}" for f in folders if (f / "pyproject.toml").exists()],
        "tests.txt": [file.read_text() for file in ROOT.glob("tests/requirements/*.txt")],
    }
    core_conf["work_dir"].mkdir(parents=True, exist_ok=True)
    for name, lines in files.items():
        (core_conf["work_dir"] / name).write_text("".join(f"{line}\n" for line in sorted(lines)))
