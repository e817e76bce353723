import email
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.install.repository import commit_all

ROOT = Path(__file__).parents[2]


def build(folder, target, **environment):
    command = [sys.executable, "-m", "hatchling", "build", "-t", target]
    subprocess.run(command, cwd=folder, env=os.environ | environment, check=True)
    return next((folder / "dist").iterdir())


def plugins_of(wheel, extra):
    with zipfile.ZipFile(wheel) as archive:
        [name] = [name for name in archive.namelist() if name.endswith("/METADATA")]
        requirements = email.message_from_bytes(archive.read(name)).get_all("Requires-Dist")
    return [text.split(";")[0].strip() for text in requirements if text.endswith(f"'{extra}'")]


@pytest.fixture
def source(tmp_path):
    """The packaging files, with two plugins of which one needs the other."""
    folder = tmp_path / "source"
    shutil.copytree(ROOT / "core", folder / "core")
    for name in ("pyproject.toml", "hatch_build.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    for name, needs in (("top", "kpipe-base>=0.2"), ("base", "kpipe>=0.2")):
        (folder / "sinks" / name).mkdir(parents=True)
        (folder / "sinks" / name / "pyproject.toml").write_text(
            f'project = {{name = "kpipe-{name}", version = "0.3", dependencies = ["{needs}"]}}\n'
            f'tool.kpipe.extra = "{name}"\n'
        )
    return folder


def test_extras_of_an_sdist_point_at_its_own_folders(source, tmp_path):
    with tarfile.open(build(source, "sdist")) as archive:
        archive.extractall(tmp_path / "unpacked", filter="data")
    [folder] = (tmp_path / "unpacked").resolve().iterdir()
    wheel = build(folder, "wheel")
    base, top = (f"kpipe-{n} @ {(folder / 'sinks' / n).as_uri()}" for n in ("base", "top"))
    assert plugins_of(wheel, "base") == [base]
    assert plugins_of(wheel, "top") == plugins_of(wheel, "all") == [base, top]


def test_extras_of_a_release_pin_versions(source):
    wheel = build(source, "wheel", KPIPE_RELEASE="1")
    assert plugins_of(wheel, "all") == ["kpipe-base==0.3", "kpipe-top==0.3"]


@pytest.mark.parametrize(
    ("parent", "origin", "named"),
    [
        ("pip-install-x", "ssh://git@git.invalid/kpipe", "ssh://git@git.invalid/kpipe"),
        ("pip-install-x", "file:///srv/kpipe", "file://localhost/srv/kpipe"),
        ("pip-install-x", "https://token@git.invalid/kpipe", None),
        ("pip-install-x", "https://:token@git.invalid/kpipe", None),
        ("projects", "https://git.invalid/kpipe", None),
    ],
)
def test_only_pips_clone_points_extras_at_its_origin_and_never_with_a_token(
    source, tmp_path, parent, origin, named
):
    clone = shutil.copytree(source, tmp_path / parent / "kpipe").resolve()
    commit = commit_all(clone)
    subprocess.run(["git", "remote", "add", "origin", origin], cwd=clone, check=True)

    in_repository = f"git+{named}@{commit}#subdirectory=sinks/base"
    url = in_repository if named else (clone / "sinks" / "base").as_uri()
    assert plugins_of(build(clone, "wheel"), "base") == [f"kpipe-base @ {url}"]
