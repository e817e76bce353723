"""Each way to install is tried with both installers."""

import shutil

import pytest

from tests.install.venvs import UV, run

pytestmark = pytest.mark.parametrize("installer", ["pip", "uv"])

JOBS = "base", "avro", "otel"


def test_a_folder_with_extras(new_venv, source, installer):
    venv = new_venv(installer)
    venv.pip("install", ".[avro,otel]", cwd=source)
    venv.do_jobs(*JOBS)


def test_a_wheelhouse_needs_no_index(new_venv, source, tmp_path, installer):
    folders = ".", "./formats/avro", "./plugins/otel"
    clone = shutil.copytree(source, tmp_path / "clone")
    builder = new_venv("pip")
    builder.pip("wheel", "-w", tmp_path / "wheelhouse", *folders, cwd=clone, KPIPE_RELEASE="1")
    shutil.rmtree(clone)

    venv = new_venv(installer)
    del venv.variables["PIP_FIND_LINKS"], venv.variables["UV_FIND_LINKS"]
    venv.pip(
        "install", "--no-index", "--find-links", "wheelhouse", "kpipe[avro,otel]", cwd=tmp_path
    )
    venv.do_jobs(*JOBS)


def test_the_sdist_with_one_extra_and_a_plugins_own_sdist(new_venv, source, tmp_path, installer):
    venv = new_venv(installer)
    clone = shutil.copytree(source, tmp_path / "clone")
    for folder in (clone, clone / "plugins" / "otel"):
        options = ["--sdist", "--python", venv.python, "--out-dir", tmp_path / "dist"]
        run(UV, "build", *options, cwd=folder, variables=venv.variables)
    shutil.rmtree(clone)

    core, otel = sorted((tmp_path / "dist").glob("*.tar.gz"))
    venv.pip("install", f"{core}[avro]", otel)
    venv.do_jobs(*JOBS)


def test_a_pinned_git_url_installs_again_from_the_cache(new_venv, source, installer):
    commit = run("git", "rev-parse", "HEAD", cwd=source).strip()
    for extras in ("avro", "avro,otel"):
        venv = new_venv(installer)
        venv.pip("install", f"kpipe[{extras}] @ git+file://localhost{source}@{commit}")
    venv.do_jobs(*JOBS)
