"""Keeps the tests off the user's cache and table, and skips those that need a GPU where there is none."""

import os
from tempfile import TemporaryDirectory

import pytest

from convbench.cuda.driver import describe
from convbench.errors import NoGpuError

pytest.register_assert_rewrite("array_kits", "compile_cases", "library_cases", "torch_cases")
pytest_plugins = ["stand_in_launcher"]

MAX_WORKERS = 4


def pytest_configure(config):
    environment = pytest.MonkeyPatch()
    config.add_cleanup(environment.undo)
    environment.delenv("CONVBENCH_TABLE", raising=False)
    if not os.environ.get("CONVBENCH_CACHE"):
        folder = TemporaryDirectory(prefix="convbench-tests-")
        config.add_cleanup(folder.cleanup)
        environment.setenv("CONVBENCH_CACHE", folder.name)


def why_no_gpu():
    try:
        describe(0)
    except NoGpuError as error:
        return str(error)
    return ""


def pytest_xdist_auto_num_workers():
    """With a GPU the tests run in one process, since a sweep needs it to itself."""
    return min(MAX_WORKERS, len(os.sched_getaffinity(0))) if why_no_gpu() else 0


def pytest_collection_modifyitems(items):
    if reason := why_no_gpu():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason=reason))


def pytest_addoption(parser):
    parser.addoption("--pairs", type=int, default=480, help="pairs of problem and candidate in the GPU property test")
    parser.addoption("--seed", type=int, default=0, help="of the GPU property test")
