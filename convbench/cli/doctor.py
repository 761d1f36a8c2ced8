"""`convbench doctor`"""

import os
from collections.abc import Callable
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version

import click

from convbench.errors import MissingExtraError, NoGpuError
from convbench.files import nearest_existing

EXTRAS = {"torch": "torch", "onnx": "onnx", "dask": "distributed"}


def _compiler() -> str:
    from convbench.bench.instruments import idle_plan
    from convbench.cuda import compiler
    from convbench.device import H100

    compiler.build(idle_plan(H100).launches[0].binary)
    return f"{compiler.nvrtc_version()}, kernels {compiler.kernel_hash()}"


def _cudnn() -> str:
    cudnn = import_module("cudnn")
    return f"{cudnn.backend_version_string()}, frontend {cudnn.__version__}"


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


@click.command("doctor")
def command() -> None:
    """Say what is installed and what is missing. Exits 1 if a library is broken, else 3 if there is no usable GPU."""
    checks: dict[str, Callable[[], str]] = {
        "convbench": lambda: version("convbench"),
        "NVRTC": _compiler,
        "cuDNN": _cudnn,
        "CuPy": lambda: import_module("cupy").__version__,
        "cache": _cache,
        "GPU": _gpus,
    }
    statuses = []
    for name, check in checks.items():
        try:
            answer = check()
        except Exception as error:  # a broken installation can raise anything, and this command is here to say what
            statuses.append(error.exit_status if isinstance(error, NoGpuError) else 1)
            answer = f"MISSING: {' '.join(str(error).split())}"
        click.echo(f"{name:10} {answer}")
    for name in EXTRAS:
        click.echo(f"{name:10} {_extra(name)}")
    raise SystemExit(min(statuses, default=0))
