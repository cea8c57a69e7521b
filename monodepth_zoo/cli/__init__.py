"""The `monodepth-zoo` command. Each command imports torch only when it runs, so that help is instant."""

import sys
from collections.abc import Sequence

import typer

from monodepth_zoo.cli import benchmark, evaluate, models, predict, train
from monodepth_zoo.cli.output import complain
from monodepth_zoo.errors import ZooError

app = typer.Typer(
    help="Depth from photos and video.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(predict.demo)
app.command("list")(models.list_command)
app.command()(predict.predict)
app.command()(evaluate.evaluate)
app.command()(train.train)
app.command()(models.export)
app.command()(benchmark.benchmark)
app.command()(train.release)
app.command()(models.publish)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. A user's mistake is one line on standard error."""
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        return app(list(arguments) or ["--help"], prog_name="monodepth-zoo", standalone_mode=False) or 0
    except typer.TyperException as error:
        complain(error.format_message())
        return 2
    except (ZooError, OSError) as error:
        complain(error)
        return 1
    except MemoryError:
        complain("There is not enough memory for this.")
        return 1
