"""The `understanding` command. Data goes to standard output; progress and logs go to standard error."""

import atexit
import gc
import logging
import os
import signal
import sys

import typer

from content_models.errors import ModelUnavailableError
from understanding.cli import (
    airflow,
    backtest,
    editing,
    events,
    ingest,
    knowledge,
    maintenance,
    models,
    probing,
    queries,
    takedowns,
)
from understanding.cli.terminal import strip_control_characters
from understanding.errors import Outage, UserError
from understanding.services.gc_control import BULK_GC_THRESHOLD

app = typer.Typer(
    description="Turns a feed of articles and short videos into profiles. UNDERSTANDING_HOME names the workspace.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (ingest, takedowns, queries, editing, events, probing, backtest, knowledge, airflow, models, maintenance):
    app.add_typer(module.app)


class _StandardErrorHandler(logging.Handler):
    """Looks `sys.stderr` up for each record, because a progress bar replaces it to print lines above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        print(strip_control_characters(self.format(record), keep_newlines=True), file=sys.stderr)


def _skip_final_collection() -> None:
    # Triton, which torch imports for an export, reports uncollected objects as leaks on standard error.
    if "triton" not in sys.modules:
        gc.freeze()


def main() -> None:
    """Run the command in `sys.argv`. The exit status is 2 for a user's error, and 1 for an outage."""
    # Garbage collection of the libraries' objects, during import and at exit, takes a third of a short command's time.
    gc.set_threshold(BULK_GC_THRESHOLD)
    atexit.register(_skip_final_collection)
    for package in ("understanding", "content_models"):
        logging.getLogger(package).addHandler(_StandardErrorHandler())
        logging.getLogger(package).setLevel(logging.INFO)
    sys.stdout.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    # SystemExit unwinds the stack, which releases the leases and stops Airflow.
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, lambda received_number, _: sys.exit(128 + received_number))
    try:
        app()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (UserError, Outage, ModelUnavailableError, OSError) as error:
        logging.getLogger("understanding").error("Error: %s", error)
        sys.exit(2 if isinstance(error, UserError) else 1)
