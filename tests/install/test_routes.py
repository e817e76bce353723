"""Each way to install is tried with both installers, and on both Pythons."""

import shutil

import pytest

from tests.install.venvs import UV, run

PIP_IS_OLD = [("pip", "oldest"), ("uv", "newest")]
PIP_IS_NEW = [("pip", "newest"), ("uv", "oldest")]
JOBS = "base", "avro", "otel"


@pytest.mark.parametrize(("installer", "age"), PIP_IS_OLD)
def test_a_folder_with_extras(new_venv, source, installer, age):
    venv = new_venv(installer, age)
    venv.pip("install", ".[avro,otel]", cwd=source)
    venv.do_jobs(*JOBS)


@pytest.mark.parametrize(("installer", "age"), PIP_IS_NEW)
def test_a_wheelhouse_needs_no_index(new_venv, source, tmp_path, installer, age):
    folders = ".", "./formats/avro", "./plugins/otel"
    clone = shutil.copytree(source, tmp_path / "clone")
    builder = new_venv("pip", age)
    builder.pip("wheel", "-w", tmp_path / "wheelhouse", *folders, cwd=clone, KPIPE_RELEASE="1")
    shutil.rmtree(clone)

    venv = new_venv(installer, age)
    del venv.variables["PIP_FIND_LINKS"], venv.variables["UV_FIND_LINKS"]
    venv.pip(
        "install", "--no-index", "--find-links", "wheelhouse", "kpipe[avro,otel]", cwd=tmp_path
    )
    venv.do_jobs(*JOBS)


@pytest.mark.parametrize(("installer", "age"), PIP_IS_NEW)
def test_the_sdist_with_one_extra_and_a_plugins_own_sdist(
    new_venv, source, tmp_path, installer, age
):
    venv = new_venv(installer, age)
    clone = shutil.copytree(source, tmp_path / "clone")
    for folder in (clone, clone / "plugins" / "otel"):
        options = ["--sdist", "--python", venv.python, "--out-dir", tmp_path / "dist"]
        run(UV, "build", *options, cwd=folder, variables=venv.variables)
    shutil.rmtree(clone)

    core, otel = sorted((tmp_path / "dist").glob("*.tar.gz"))
    venv.pip("install", f"{core}[avro]", otel)
    venv.do_jobs(*JOBS)


@pytest.mark.parametrize(("installer", "age"), [*PIP_IS_OLD, ("pip", "newest")])
def test_a_pinned_git_url_installs_again_from_the_cache(new_venv, source, installer, age):
    commit = run("git", "rev-parse", "HEAD", cwd=source).strip()
    for extras in ("avro", "avro,otel"):
        venv = new_venv(installer, age)
        venv.pip("install", f"kpipe[{extras}] @ git+file://localhost{source}@{commit}")
    venv.do_jobs(*JOBS)
