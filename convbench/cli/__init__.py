"""The command line. A command parses, calls and prints; it imports what it needs when it runs, so --help is quick."""

from importlib import import_module
from typing import Any

import click

from convbench.cli.streams import guarded_streams
from convbench.errors import ConvbenchError, NoGpuError

COMMANDS = ("sweep", "plan", "tune", "select", "export", "compare", "report", "import", "run", "doctor")
ONLY_PRINTING = ("plan", "select")  # they leave no file and no verdict, so they stop once nobody reads on
WITHOUT_A_GPU = '`convbench plan` and most other commands need none: see "Without a GPU" in the README'


class Commands(click.Group):
    """Finds command NAME as `command` in the module `convbench.cli.NAME`, and turns errors into exit statuses."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in COMMANDS else None

    def main(self, *arguments: Any, **options: Any) -> Any:
        with guarded_streams() as stdout:
            return super().main(*arguments, obj=stdout, **options)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ConvbenchError as error:
            failure = click.ClickException(f"{error}. {WITHOUT_A_GPU}" if isinstance(error, NoGpuError) else str(error))
            failure.exit_code = error.exit_status  # type: ignore[misc]
            raise failure from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="convbench")
@click.pass_context
def main(ctx: click.Context) -> None:
    """Tune CUDA convolution kernels, and check and time them against cuDNN.

    Exit status: 0 fine, 1 a finding, 2 unusable input, 3 no usable GPU.
    """
    ctx.obj.raises = ctx.invoked_subcommand in ONLY_PRINTING
