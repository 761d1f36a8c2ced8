"""`convbench doctor`"""

import os
import runpy
from collections.abc import Callable
from importlib import import_module
from importlib.metadata import PackageNotFoundError, distribution, distributions, version
from importlib.util import find_spec
from pathlib import Path

import click

from convbench.errors import MissingExtraError, NoGpuError
from convbench.files import nearest_existing

EXTRAS = {"torch": "torch", "onnx": "onnx", "dask": "distributed"}
CUDNN_WHEEL, OLDER_CUDNN_WHEELS = "nvidia-cudnn-cu13", ("nvidia-cudnn-cu12", "nvidia-cudnn-cu11")


class Clash(Exception):
    """Two installed packages cannot work side by side."""


def _compiler() -> str:
    from convbench.algorithms.instruments.plans import idle_plan
    from convbench.cuda import compiler
    from convbench.device import H100

    compiler.build(idle_plan(H100).launches[0].binary)
    return f"{compiler.nvrtc_version()}, kernels {compiler.kernel_hash()}"


def _cudnn() -> str:
    site_packages = str(distribution(CUDNN_WHEEL).locate_file(""))
    for older in OLDER_CUDNN_WHEELS:
        if any(distributions(name=older, path=[site_packages])):
            raise Clash(
                f"{older} and {CUDNN_WHEEL} own the same files, so one has overwritten the other. Uninstall both, "
                f"then install only one again: {CUDNN_WHEEL} for convbench, or {older} for what needed it"
            )

    from convbench.bench.baseline.library import FOLDER, cudnn

    return f"{cudnn.backend_version_string()}, frontend {cudnn.__version__}, from {FOLDER}"


def _torch() -> str:
    package = find_spec("torch")
    if package and package.origin:
        build = runpy.run_path(str(Path(package.origin).with_name("version.py")))  # far quicker than importing torch
        if build["cuda"] and not build["cuda"].startswith("13."):
            raise Clash(
                f"PyTorch {build['__version__']} is built for CUDA {build['cuda']}, and convbench for CUDA 13. "
                "Install PyTorch 2.11 or later for CUDA 13, or give convbench an environment of its own"
            )
    return _extra("torch")


def _cache() -> str:
    from convbench.cache import cache_folder

    folder = cache_folder().absolute()
    writable = os.access(nearest_existing(folder), os.W_OK)
    return f"{folder}{'' if writable else ' (read-only: nothing new is kept; CONVBENCH_CACHE names another)'}"


def _gpus() -> str:
    from convbench.cuda import driver, monitor

    devices = [driver.describe(ordinal) for ordinal in range(driver.device_count())]
    described = (f"{i}: {device.name}, sm_{device.arch}, {device.sms} SMs" for i, device in enumerate(devices))
    return "; ".join([f"driver {monitor.driver_release()}", *described])


def _extra(name: str) -> str:
    try:
        return version(EXTRAS[name])
    except PackageNotFoundError:
        return f"not installed (optional); {MissingExtraError(name)}"


@click.command("doctor", short_help="Say what is installed and what is missing.")
def command() -> None:
    """Say what is installed and what is missing. Exits 1 if a library is broken or clashes, else 3 with no GPU."""
    checks: dict[str, Callable[[], str]] = {
        "convbench": lambda: version("convbench"),
        "NVRTC": _compiler,
        "cuDNN": _cudnn,
        "CuPy": lambda: import_module("cupy").__version__,
        "cache": _cache,
        "GPU": _gpus,
        "torch": _torch,
        "onnx": lambda: _extra("onnx"),
        "dask": lambda: _extra("dask"),
    }
    statuses = []
    for name, check in checks.items():
        try:
            answer = check()
        except Exception as error:  # a broken installation can raise anything, and this command is here to say what
            statuses.append(error.exit_status if isinstance(error, NoGpuError) else 1)
            answer = f"{'CLASH' if isinstance(error, Clash) else 'MISSING'}: {' '.join(str(error).split())}"
        click.echo(f"{name:10} {answer}")
    raise SystemExit(min(statuses, default=0))
