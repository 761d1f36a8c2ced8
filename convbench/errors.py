"""The errors that users are meant to see. Each names its cause in one line."""


class ConvbenchError(Exception):
    """An error that the command line prints without a traceback."""

    exit_status = 1


class InputError(ConvbenchError, ValueError):
    """A file, an option or a tensor that cannot be used."""

    exit_status = 2


class PluginError(InputError):
    """A plug-in's own code failed."""


class NoGpuError(ConvbenchError, RuntimeError):
    """There is no usable GPU."""

    exit_status = 3


class MissingExtraError(ConvbenchError, ImportError):
    """An optional dependency is not installed."""

    exit_status = 2

    def __init__(self, extra: str) -> None:
        super().__init__(f"this needs the {extra} extra: run `pip install '.[{extra}]'` in a clone of convbench")
