"""Keeps the tests off the user's cache and table, and skips those that need a GPU where there is none."""

import os
from tempfile import TemporaryDirectory

import pytest

from convbench.cuda.driver import describe
from convbench.errors import NoGpuError

pytest.register_assert_rewrite("array_kits", "compile_cases", "library_cases", "torch_cases")
pytest_plugins = ["stand_in_launcher"]


def pytest_configure(config):
    environment = pytest.MonkeyPatch()
    config.add_cleanup(environment.undo)
    environment.delenv("CONVBENCH_TABLE", raising=False)
    if not os.environ.get("CONVBENCH_CACHE"):
        folder = TemporaryDirectory(prefix="convbench-tests-")
        config.add_cleanup(folder.cleanup)
        environment.setenv("CONVBENCH_CACHE", folder.name)


def pytest_collection_modifyitems(items):
    try:
        describe(0)
    except NoGpuError as error:
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason=str(error)))


def pytest_addoption(parser):
    parser.addoption("--pairs", type=int, default=480, help="pairs of problem and candidate in the GPU property test")
    parser.addoption("--seed", type=int, default=0, help="of the GPU property test")
