"""The `dropworks` command. It reaches experiments through the REST API only."""

import sys

import typer
from pydantic import ValidationError

from dropworks.client import ApiError, ClientError, Unreachable
from dropworks.errors import ExperimentError
from dropworks.spec import SpecError
from dropworks_service.cli import (
    ask,
    comparison,
    data,
    history,
    plugins,
    predictions,
    running,
    serving,
)
from dropworks_service.cli.terminal import Exit, complain
from dropworks_service.errors import StartupError

app = typer.Typer(
    help="Find out which dropout method is best for your model, with error bars.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for module in (ask, running, history, predictions, comparison, data, plugins, serving):
    app.add_typer(module.commands)


def main() -> None:
    try:
        app(prog_name="dropworks")
    except (Unreachable, StartupError) as error:
        hint = " Is `dropworks serve` running?" if isinstance(error, Unreachable) else ""
        complain(f"{error}{hint}")
        sys.exit(Exit.NO_SERVER)
    except ApiError as error:
        complain(*([str(problem) for problem in error.problem.errors] or [str(error)]))
        sys.exit(Exit.NO_SERVER if error.status >= 500 else Exit.REFUSED)
    except SpecError as error:
        complain(*error.problems)
        sys.exit(Exit.REFUSED)
    except ValidationError as error:
        if not error.title.endswith("Settings"):
            raise
        complain(*(f"DROPWORKS_{e['loc'][0]}".upper() + f": {e['msg']}" for e in error.errors()))
        sys.exit(Exit.REFUSED)
    except (ClientError, ExperimentError, OSError) as error:
        complain(error)
        sys.exit(Exit.REFUSED)
