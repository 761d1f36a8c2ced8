"""Running a plug-in's file. Only `--plugin` leads here: no table or results file does."""

import sys
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import replace
from itertools import product
from numbers import Integral
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from convbench.algorithms import KERNELS
from convbench.cache import digest
from convbench.cuda import compiler
from convbench.errors import InputError, PluginError
from convbench.plan.case import Case, Refusal
from convbench.plan.kernel import Description, Kernel
from convbench.plan.launch import Plan
from convbench.plan.sources import sources_of
from convbench.plugin.kernel import PluginKernel
from convbench.plugin.launches import checked_plan

CODE_SUFFIXES = ".py", ".cu", ".cuh", ".h", ".hpp"


class Plugins(NamedTuple):
    kernels: tuple[Kernel[Any], ...] = ()
    code_hash: str = ""  # an interrupted sweep resumes only with the same code

    @property
    def algorithms(self) -> tuple[str, ...]:
        return tuple(kernel.family for kernel in self.kernels)


NO_PLUGINS = Plugins()


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """Around the plug-in's code. Whatever that raises, but for a Refusal, becomes one line that names the place.

    What it prints goes to stderr.
    """
    try:
        with redirect_stdout(sys.stderr):
            yield
    except Refusal:
        raise
    except (Exception, SystemExit) as error:
        frames = [
            each for each in traceback.extract_tb(error.__traceback__) if Path(each.filename).parent == path.parent
        ]
        place = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else str(path)
        raise PluginError(f"{place}: {type(error).__name__}: {error}") from error


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Its modules are forgotten afterwards, as another plug-in may have its own of the same names."""
    known = set(sys.modules)
    sys.path.append(str(folder))  # last, so that none hides a library
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        new = {name: getattr(sys.modules[name], "__file__", None) for name in sys.modules.keys() - known}
        own = {name for name, file in new.items() if file in (f"{folder / name}.py", f"{folder / name}/__init__.py")}
        for name in [name for name in sys.modules if name.partition(".")[0] in own]:
            del sys.modules[name]


def _guarded(kernel: PluginKernel, path: Path) -> PluginKernel:
    def configs(case: Case) -> list[Any]:
        with _blaming(path):
            listed = list(dict.fromkeys(kernel.configs(case)))
            for config in listed:
                if not (isinstance(config, kernel.config) and all(isinstance(value, Integral) for value in config)):
                    raise TypeError(
                        f"configs must give {kernel.config.__name__}s of whole numbers, and gave {config!r}"
                    )
            return listed

    def plan(case: Case, config: Any) -> Plan:
        with _blaming(path):
            return checked_plan(kernel.plan(case, config), case)

    def describe(case: Case, config: Any) -> Description:
        with _blaming(path):
            words = kernel.describe(case, config) if kernel.describe else Description("")
            if not isinstance(words, Description):
                raise TypeError(f"describe must return a Description, and gave {words!r}")
            return words

    return replace(kernel, configs=configs, plan=plan, describe=describe)


def _kernels_in(path: Path) -> list[PluginKernel]:
    if path.suffix != ".py":
        raise InputError(f"{path}: a plug-in is a .py file that describes the kernel")
    try:
        code = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    module = ModuleType(f"convbench_plugin_{digest(str(path))}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    with _blaming(path), _importing_from(path.parent):
        exec(compile(code, str(path), "exec"), vars(module))
    kernels = vars(module).get("KERNELS")
    if not (kernels and isinstance(kernels, Sequence) and all(isinstance(each, PluginKernel) for each in kernels)):
        raise InputError(f"{path}: must set KERNELS to a list of convbench.plugin.Kernel")
    return [_guarded(kernel, path) for kernel in kernels]


def _code_hash(paths: Sequence[Path], kernels: Sequence[Kernel[Any]]) -> str:
    beside = {each for path in paths for each in path.parent.iterdir() if each.suffix in CODE_SUFFIXES}
    stamps = [(str(each), each.stat().st_mtime_ns) for each in sorted(beside) if each.is_file()]
    return digest(stamps, [sources_of(kernel.source) for kernel in kernels]) if kernels else ""


def load_plugins(files: Sequence[Path]) -> Plugins:
    paths = list(dict.fromkeys(file.resolve() for file in files))
    owners, kernels = dict.fromkeys(KERNELS, "convbench"), []
    for path in paths:
        for kernel in _kernels_in(path):
            if owner := owners.get(kernel.name.lower()):
                raise InputError(f"{path}: {owner} already has a kernel {kernel.name}: rename its file and function")
            owners[kernel.name.lower()] = str(path)
            kernels.append(kernel)
    return Plugins(tuple(kernels), _code_hash(paths, kernels))


def try_out(plugins: Plugins, cases: Iterable[Case]) -> None:
    """Plans every candidate, and compiles each kernel's first: what a sweep would find wrong with no GPU's help."""
    compiled = set()
    for case, kernel in product(cases if plugins.kernels else (), plugins.kernels):
        with suppress(Refusal):
            for config in kernel.candidates(case):
                with suppress(Refusal):
                    launches = kernel.plan(case, config).launches
                    for binary in (each.binary for each in launches if each.binary.source not in compiled):
                        compiler.build(binary)
                        compiled.add(binary.source)
