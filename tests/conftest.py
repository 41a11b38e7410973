"""Fixtures that all tests share."""

import os

import pytest

# The test workers already occupy every core, so BLAS threads would oversubscribe them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

collect_ignore = ["frameworks", "windows", "wine"]  # Their tox environments name them.


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Isolate the tests from the user's compilation cache."""
    os.environ["EDGELITE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(params=["numpy", "cpu"])
def target(request):
    return request.param


@pytest.fixture(scope="session")
def converted(tmp_path_factory):
    """A function that converts a corpus model and returns its path, memoized by its options."""
    from lite_converter import convert
    from support.harness.requirements import require_corpus

    directory, paths = tmp_path_factory.mktemp("models"), {}

    def convert_model(name, **options):
        key = repr((name, options))
        if key not in paths:
            path = directory / f"{len(paths)}.lite"
            convert(require_corpus(name), path, check=False, **options)
            paths[key] = path
        return paths[key]

    return convert_model
