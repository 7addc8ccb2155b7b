"""The `filtra` command."""

import sys
import warnings

import typer

from .compare import compare_command
from .train import train_command

app = typer.Typer(
    help="Compare FILTRA with the harmonic basis.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.command("compare")(compare_command)
app.command("train")(train_command)


def main() -> None:
    warnings.filterwarnings("ignore", message=".*py3nj")  # It is for SO(3) alone.
    # The output's encoding may lack a character of a path or a name.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="filtra")
    # torch raises RuntimeError when it cannot allocate a tensor.
    except (ValueError, TypeError, OSError, ImportError, MemoryError, RuntimeError) as error:
        sys.exit("filtra: " + " ".join((str(error) or type(error).__name__).split()))
