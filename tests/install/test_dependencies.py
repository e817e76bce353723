import pytest
from packaging.requirements import Requirement

from tests.install.declared import CORE, EXTRAS, PLUGINS, libraries
from tests.install.venvs import UV, run


def names(*projects):
    return {Requirement(text).name for text in libraries(*projects)}


def test_the_base_install_runs_the_demo_and_has_no_optional_library(new_venv, source):
    venv = new_venv("pip")
    venv.pip("install", ".", cwd=source)

    assert "nothing lost: 300 of 300" in venv.kpipe("demo", "--orders", "300")
    venv.kpipe("plugins")  # fails if one cannot be loaded
    for command in (["top"], ["demo", "--dashboard"]):
        with pytest.raises(AssertionError, match=r"pip install \"\.\[admin\]"):
            venv.kpipe(*command)
    for_rich = {"markdown-it-py", "mdurl", "pygments"}
    assert venv.installed() == {"pip", "kpipe"} | names(CORE) | for_rich


@pytest.mark.parametrize("extra", EXTRAS)
def test_an_extra_does_its_job_alone(new_venv, source, servers_for, extra):
    venv = new_venv("uv")
    venv.pip("install", f".[{extra}]", cwd=source)

    venv.do_jobs(extra, **servers_for(extra))
    own = {s["project"]["name"] for s in PLUGINS.values() if s["tool"]["kpipe"]["extra"] == extra}
    assert {name for name in venv.installed() if name.startswith("kpipe-")} == own


def test_every_job_works_on_the_lowest_versions_declared(new_venv, source, servers_for):
    venv = new_venv("uv")
    wanted = libraries(CORE, *PLUGINS.values())
    options = ["--python", venv.python, "--resolution", "lowest-direct"]
    run(UV, "pip", "install", *options, *wanted, cwd=venv.folder)
    lowest = set(venv.pip("freeze").splitlines())
    venv.pip("install", ".[all]", cwd=source)

    assert lowest < set(venv.pip("freeze").splitlines())
    venv.do_jobs("base", *EXTRAS, **servers_for(*EXTRAS))
    assert "nothing lost: 300 of 300" in venv.kpipe("demo", "--orders", "300")
