import os
import shutil
import subprocess
import sys


def test_the_plugin_is_found_once_installed_and_passes_its_own_tests(examples, tmp_path):
    source, target = tmp_path / "plugin", tmp_path / "installed"
    shutil.copytree(examples / "plugin", source)

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(target), "COLUMNS": "200"}
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=source, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    python("-m", "pip", "install", *offline, "--target", target, ".")

    offers = python("-c", "from kpipe.cli import main; main()", "plugins")
    for offered in ("shop_plugin", "mask", "csv", "jsonl", "sqlite"):
        assert offered in offers
    report = python("-m", "pytest", "-v", "tests")
    assert "TestSqliteStore::test_a_save_under_an_older_claim_is_refused PASSED" in report
