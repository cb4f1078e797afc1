"""Run one function call for the DAGs of a thin install: python -m understanding.orchestration RESULT_PATH.

Standard input has one JSON line: [module name, function name, positional arguments, keyword arguments].
The return value is written to RESULT_PATH as JSON. Each log record goes to standard error, prefixed with its level.
"""

import json
import logging
import os
import signal
import sys
import threading
from pathlib import Path

from understanding.errors import Outage, UserError
from understanding.orchestration import dag_config, operations, provider_operations

MODULES_BY_NAME = {"dag_config": dag_config, "operations": operations, "provider_operations": provider_operations}


def _terminate_when_input_closes() -> None:
    """Stop this process with the Airflow task: its pipe closes however the task ends."""
    while os.read(sys.stdin.fileno(), 1024):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    """Read the call, run it, and write its result."""
    module_name, function_name, arguments, keyword_arguments = json.loads(sys.stdin.readline())
    logging.basicConfig(format="%(levelname)s %(message)s")
    for package_name in ("understanding", "content_models"):
        logging.getLogger(package_name).setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    threading.Thread(target=_terminate_when_input_closes, daemon=True).start()
    function = getattr(MODULES_BY_NAME[module_name], function_name)
    try:
        result = function(*arguments, **keyword_arguments)
    except (UserError, Outage) as error:
        sys.exit(f"ERROR {error}")
    Path(sys.argv[1]).write_text(json.dumps(result), encoding="utf-8")


if __name__ == "__main__":
    main()
