"""The Markdown table that `features.py` fills. A cell holds the value for the small input, then for the large one."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from harness import CommandResult
from timers import WallTimer

INTERFACES = ("CLI", "Python", "HTTP", "Airflow")
SIZE_FACTORS = {"small": 1, "large": 10}
TABLE_HEADER = f"| Feature | Input | {' | '.join(INTERFACES)} | Peak MB | Peer | Ratio |\n" + "|---" * 9 + "|"


def _format_number(value: float) -> str:
    """Round to two significant digits below 10, and to an integer from 10."""
    rounded_value = float(f"{value:.2g}") if value < 10 else round(value)
    return f"{rounded_value:g}"


def _format_durations(durations_s: list[float]) -> str:
    if not durations_s:
        return ""
    scale, unit = (1000, "ms") if max(durations_s) < 0.5 else (1, "s")
    return " / ".join(_format_number(seconds * scale) for seconds in durations_s) + f" {unit}"


@dataclass
class FeatureRow:
    """The measurements of one feature. Each list has one value for each input size."""

    input_sizes: list[int] = field(default_factory=list)
    input_unit: str = ""
    seconds_by_interface: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    peak_mb: list[float] = field(default_factory=list)
    seconds_by_peer: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def add_time(self, interface: str, seconds: float) -> None:
        """Record the feature's duration through `interface`, which is one of INTERFACES."""
        self.seconds_by_interface[interface].append(seconds)

    def add_command_result(self, result: CommandResult) -> None:
        """Record the duration and the peak memory of the feature's CLI command."""
        self.add_time("CLI", result.seconds)
        self.peak_mb.append(result.peak_mb)

    def add_peer_time(self, peer_name: str, seconds: float) -> None:
        """Record a peer library's duration. It is compared with the Python interface: both have loaded their models."""
        self.seconds_by_peer[peer_name].append(seconds)

    def format_cells(self) -> list[str]:
        """Return the cells that follow the feature's name."""
        return [
            " / ".join(f"{size:,}" for size in self.input_sizes) + f" {self.input_unit}",
            *(_format_durations(self.seconds_by_interface[interface]) for interface in INTERFACES),
            " / ".join(f"{megabytes:,.0f}" for megabytes in self.peak_mb),
            "; ".join(f"{name}: {_format_durations(seconds)}" for name, seconds in self.seconds_by_peer.items()),
            "; ".join(map(self._format_ratios, self.seconds_by_peer.values())),
        ]

    def _format_ratios(self, peer_durations_s: list[float]) -> str:
        duration_pairs = zip(peer_durations_s, self.seconds_by_interface["Python"], strict=True)
        return " / ".join(f"{_format_number(peer_seconds / seconds)}×" for peer_seconds, seconds in duration_pairs)


@dataclass
class ResultTable:
    """The rows, interfaces and input sizes to measure, and the rows that have been measured."""

    row_pattern: str
    """A regular expression that occurs in the name of each selected feature."""
    interfaces: Collection[str]
    size_names: Collection[str]
    has_peers: bool
    """Whether a peer is measured beside the Python interface."""
    timer: WallTimer
    peer_timer: WallTimer
    """Only this timer counts a peer's server, whose background work would otherwise be added to our times."""
    rows: dict[str, FeatureRow] = field(default_factory=dict)

    def is_selected(self, *features: str) -> bool:
        """Return whether any of `features` is to be measured."""
        return any(re.search(self.row_pattern, feature) for feature in features)

    def list_sizes(self, small_size: int) -> list[int]:
        """Return the selected input sizes of a feature whose small input has `small_size`."""
        return [factor * small_size for name, factor in SIZE_FACTORS.items() if name in self.size_names]

    def add_input(self, feature: str, size: int, unit: str) -> FeatureRow:
        """Return the row of `feature`, after recording the size of the input that its next measurements are for."""
        row = self.rows.setdefault(feature, FeatureRow())
        row.input_sizes.append(size)
        row.input_unit = unit
        return row

    def format_lines(self) -> list[str]:
        """Return a Markdown line for each row that has a measurement, in the order in which they were added."""
        return [
            "|" + "".join(f" {cell} |" if cell else " |" for cell in (feature, *row.format_cells()))
            for feature, row in self.rows.items()
            if any(row.seconds_by_interface.values())
        ]
