"""Call the `understanding` package in another interpreter, for a thin install in which Airflow cannot import it."""

import json
import logging
import os
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

log = logging.getLogger(__name__)


class SubprocessModule:
    """A stand-in for the module `module_name` of `understanding.orchestration`. Each call starts `python`.

    Arguments and return values must be JSON values. `understanding.orchestration.__main__` defines the protocol.
    `variables` are added to the subprocess's environment.
    """

    def __init__(self, python: str, module_name: str, variables: Mapping[str, str] | None = None) -> None:
        self._python = python
        self._module_name = module_name
        self._variables = dict(variables or {})

    def __getattr__(self, function_name: str) -> Callable[..., Any]:
        if function_name.startswith("_"):  # Python and Airflow probe objects for special attributes.
            raise AttributeError(function_name)
        return partial(self._call_function, function_name)

    def _call_function(self, function_name: str, *arguments: Any, **keyword_arguments: Any) -> Any:
        request = json.dumps([self._module_name, function_name, arguments, keyword_arguments])
        # Airflow's packages must not shadow those of the other interpreter.
        environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")}
        last_line = ""
        with tempfile.NamedTemporaryFile("r", encoding="utf-8") as result_file:
            with subprocess.Popen(
                [self._python, "-P", "-X", "utf8", "-m", "understanding.orchestration", result_file.name],
                env=environment | self._variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
            ) as process:
                print(request, file=process.stdin, flush=True)
                for line in process.stdout or ():
                    last_line = line.rstrip()
                    _forward_log_line(last_line)
                process.wait()  # Leaving the block first would close the input, which terminates the subprocess.
            if process.returncode:
                raise RuntimeError(f"{self._python} ended with status {process.returncode}: {last_line.strip()}")
            return json.load(result_file)


def _forward_log_line(line: str) -> None:
    """Log `line` at the level that its first word names, or else at INFO."""
    level_name, _, message = line.partition(" ")
    if level := logging.getLevelNamesMapping().get(level_name):
        log.log(level, "%s", message)
    else:
        log.info("%s", line)
