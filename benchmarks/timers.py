"""The clocks of `features.py`: wall time for an idle machine, and CPU time for one that other jobs share."""

import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import psutil

from harness import CommandResult, measure_seconds

SERVER_EXIT_TIMEOUT_S = 10


class WallTimer:
    """Measures wall time."""

    def __init__(self) -> None:
        self.server_processes: set[psutil.Process] = set()
        """The daemons that work for a peer library, such as its database."""

    def measure_call(self, function: Callable[..., object], *arguments: Any, **keywords: Any) -> float:
        """Return the seconds that one call of `function` takes."""
        return measure_seconds(function, *arguments, **keywords)

    def measure_command(self, run_command: Callable[..., CommandResult], *arguments: Any) -> CommandResult:
        """Return the result of `run_command`, with its duration on this timer's clock."""
        return run_command(*arguments)

    def measure_total(self, function: Callable[[Any], object], arguments: Sequence) -> float:
        """Return the seconds that calling `function` with each of `arguments` takes."""
        return self.measure_call(lambda: list(map(function, arguments)))

    def measure_warm_mean(self, function: Callable[[Any], object], arguments: Sequence) -> float:
        """Call `function` with each of `arguments`, and return the mean seconds of all calls but the first."""
        function(arguments[0])
        return self.measure_total(function, arguments[1:]) / (len(arguments) - 1)

    def close(self) -> None:
        """Stop `server_processes`, which would otherwise outlive the benchmark."""
        for process in self.server_processes:
            process.send_signal(signal.SIGINT)
        psutil.wait_procs(self.server_processes, SERVER_EXIT_TIMEOUT_S)


class CpuTimer(WallTimer):
    """Measures the CPU time of this process, of `server_processes`, and of their descendants."""

    def measure_call(self, function: Callable[..., object], *arguments: Any, **keywords: Any) -> float:
        external_start_s = self._read_external_cpu_s()
        start_s = time.process_time()
        function(*arguments, **keywords)
        seconds = time.process_time() - start_s
        return seconds + self._read_external_cpu_s() - external_start_s

    def measure_command(self, run_command: Callable[..., CommandResult], *arguments: Any) -> CommandResult:
        start_s = self._read_external_cpu_s()  # This process only samples the command's memory.
        result = run_command(*arguments)
        return result._replace(seconds=self._read_external_cpu_s() - start_s)

    def _read_external_cpu_s(self) -> float:
        """Return the CPU time of the other processes, including finished ones. Its resolution is 10 ms."""
        roots = [psutil.Process(), *self.server_processes]
        total_s = 0.0
        for process in {member for root in roots for member in (root, *root.children(recursive=True))}:
            with suppress(psutil.NoSuchProcess):
                times = process.cpu_times()
                total_s += times.children_user + times.children_system
                if process.pid != os.getpid():
                    total_s += times.user + times.system
        return total_s


TIMERS = {"wall": WallTimer, "cpu": CpuTimer}
