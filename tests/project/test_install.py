"""Building the package, and installing it outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile

import numpy as np
import pytest

from support.harness.requirements import require_program
from support.models.onnx_models import ROOT, SHAPES_ONNX, make_random_array

ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run_command(*command, **options):
    """Run `command` without `PYTHONPATH`, and return its standard output."""
    return subprocess.check_output(command, text=True, env=ENVIRONMENT, **options)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    run_command(sys.executable, "-m", "build", "--wheel", "-o", directory, ROOT)
    return next(directory.glob("edgelite-*-py3-none-any.whl"))


@pytest.fixture
def git_url(tmp_path):
    """The pip URL of a new Git repository that contains the working tree."""
    git, repository = require_program("git"), tmp_path / "repository"
    shutil.copytree(ROOT, repository, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    run_command(git, "init", "-q", cwd=repository)
    run_command(git, "add", ".", cwd=repository)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    run_command(git, *identity, "commit", "-qm", "All", cwd=repository)
    return f"git+{repository.as_uri()}"


def test_wheel_has_documented_size_and_is_pure_python(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert f"The wheel is {wheel.stat().st_size / 1e6:.1f} MB" in (ROOT / "README.md").read_text()
    assert {name.split("/")[0] for name in names if "dist-info" not in name} == {
        "lite", "lite_targets", "lite_converter", "lite_tools",
    }  # fmt: skip
    assert not [name for name in names if name.endswith((".c", ".cpp", ".so", ".s"))]


@pytest.mark.xfail(strict=True, reason="the wheel exceeds its limit of 1 MB")
def test_wheel_is_within_size_limit(wheel):
    assert wheel.stat().st_size < 1_000_000


def test_wheel_contains_unmodified_source_files(wheel):
    archive, parents = zipfile.ZipFile(wheel), {"lite": "."}
    names = [name for name in archive.namelist() if "dist-info" not in name]
    assert "lite_converter/building/builder.py" in names
    for name in names:
        package = name.split("/")[0]
        source = ROOT / parents.get(package, package.removeprefix("lite_")) / name
        assert archive.read(name) == source.read_bytes(), name


@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_installed_package_converts_and_runs_model(source, request, tmp_path):
    prefix = tmp_path / "environment"
    venv.create(prefix, symlinks=True)
    python = prefix / "bin" / "python"
    pip = [sys.executable, "-m", "pip", "--python", python]
    run_command(*pip, "install", "-q", "--no-deps", request.getfixturevalue(source))
    # Reuse this environment's dependencies. Its editable install is a nested `.pth` file, which
    # Python does not process.
    site_packages = next(prefix.glob("lib/*/site-packages"))
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    module_path = run_command(python, "-c", "import lite; print(lite.__file__)", cwd=tmp_path)
    assert module_path.startswith(str(prefix))
    np.save(tmp_path / "x.npy", make_random_array((1, 3, 48, 48)))
    run_command(prefix / "bin" / "lite", "convert", SHAPES_ONNX, "-o", "m.lite", cwd=tmp_path)
    assert "float32[1,4]" in run_command(
        prefix / "bin" / "lite", "run", "m.lite", "x.npy", cwd=tmp_path
    )
