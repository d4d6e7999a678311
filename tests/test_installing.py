"""The library away from its checkout. Its dependencies are borrowed from this environment."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.fixtures.runs import ROOT, python


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source") / "mia"
    for name in ("mia", "tasks", "experiments"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    return folder


def wheel(source):
    python("-m", "pip", "wheel", "--no-deps", "--wheel-dir", source.parent, source)
    return next(source.parent.glob("mia_vl-*.whl"))


def git_url(source):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (
        ["init"],
        ["add", "mia", "tasks", "setup.py", "pyproject.toml", "README.md"],
        [*identity, "commit", "-m", "Test"],
    ):
        subprocess.run(["git", *arguments], cwd=source, check=True, capture_output=True)
    return f"mia-vl @ git+{source.as_uri().replace('file://', 'file://localhost')}"  # as the README has it


def install(package, site):
    """Returns the installed files, but for pip's own records."""
    python("-m", "pip", "install", "--no-deps", "--no-compile", "--target", site, package)
    files = {path.relative_to(site): path.read_bytes() for path in site.rglob("*") if path.is_file()}
    return {path: content for path, content in files.items() if "-info" not in path.parts[0]}


def test_a_wheel_and_a_git_url_install_one_copy_that_runs_the_demo_and_captions_a_photo(source, tmp_path, downloads):
    site = tmp_path / "site"
    files = install(git_url(source), site)
    assert {path.parts[0] for path in files} == {"mia", "bin"}
    assert install(wheel(source), tmp_path / "from-wheel") == files

    def run(*command):
        environment = os.environ | {"PYTHONPATH": str(site), "HF_HUB_OFFLINE": "1"}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    assert run(sys.executable, "-c", "import mia; print(mia.__file__)").startswith(str(site))
    assert "guiding-schemes" in run(site / "bin/mia", "experiment", "--list")
    table = run(site / "bin/mia", "demo", "--scenes", "30", "--epochs", "1")
    assert "MIA, regions guide" in table and "Adapter" in table
    assert "data:image/jpeg" in (tmp_path / "demo/report.html").read_text(encoding="utf-8")
    assert (tmp_path / "demo/located.png").read_bytes().startswith(b"\x89PNG")
    folder = next(tmp_path.glob("demo/runs/*-mia-*"))
    assert run(site / "bin/mia", "caption", folder, "demo/scenes/images/scene_000001.jpg").startswith(
        "scene_000001.jpg\t"
    )
