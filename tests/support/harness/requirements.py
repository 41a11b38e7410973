"""Optional test dependencies. A test without its dependency is skipped, but fails in CI."""

import os
import shutil

import pytest

from benchmarks.corpus import CORPUS_DIRECTORY


def require_condition(condition, description):
    """Skip the test, or fail it in CI, unless `condition` is true. `description` names the need."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {description}")


def require_corpus(name=""):
    """Return the path of `name` in the model corpus, which must exist."""
    require_condition(
        (CORPUS_DIRECTORY / name).exists(), f"{name} in the model corpus (EDGELITE_CORPUS)"
    )
    return CORPUS_DIRECTORY / name


def require_program(name):
    """Return the path of the executable `name`, which must be on `PATH`."""
    require_condition(shutil.which(name), f"the program {name}")
    return shutil.which(name)


def require_long_suite():
    """Skip a slow test, unless `EDGELITE_LONG_SUITE` or `CI` is set."""
    if not (os.environ.get("EDGELITE_LONG_SUITE") or os.environ.get("CI")):
        pytest.skip("is slow: set EDGELITE_LONG_SUITE=1")
