"""Time the features through each of their interfaces, on a small input and on ten times as much.

All rows take hours. With `--work`, a selection such as `--part store --rows search --interface Python` takes seconds
from its second run on.
"""

import os
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from features_media import measure_media_features
from features_pipeline import measure_runs, measure_stages
from features_store import measure_store_features
from features_training import measure_training_peers, measure_training_tasks
from harness import create_parts_parser, create_work_directory
from result_table import INTERFACES, SIZE_FACTORS, TABLE_HEADER, ResultTable
from timers import TIMERS

PARTS: dict[str, Callable[[Path, Path, ResultTable], None]] = {
    "pipeline": measure_runs,
    "stages": measure_stages,
    "media": measure_media_features,
    "store": measure_store_features,
    "training": measure_training_tasks,
    "peers": measure_training_peers,
}
CACHING_PARTS = ("store",)
"""These parts get a directory under `--work`. The others need an empty one."""


def main() -> None:
    parser = create_parts_parser(__doc__, PARTS, "keeps the populated stores, which a later run reuses")
    parser.add_argument("--rows", default="", help="a regular expression that selects features by their names")
    parser.add_argument("--interface", action="append", choices=INTERFACES)
    parser.add_argument("--size", action="append", choices=SIZE_FACTORS)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--clock", choices=TIMERS, default="wall", help="HTTP and Airflow always report wall time")
    options = parser.parse_args()
    interfaces = options.interface or INTERFACES
    has_peers = "Python" in interfaces and not options.no_peers
    timer = TIMERS[options.clock]()
    print(TABLE_HEADER, flush=True)
    with tempfile.TemporaryDirectory() as directory_name, closing(TIMERS[options.clock]()) as peer_timer:
        temporary_root = Path(directory_name)
        temporary_root.chmod(0o755)  # Pixeltable's database may run as another user.
        cache_root = (options.work or temporary_root).absolute()
        os.environ.update(
            UNDERSTANDING_HOME=f"{temporary_root}/home",
            PIXELTABLE_HOME=f"{cache_root}/pixeltable",
            PIXELTABLE_VERBOSITY="0",
        )
        for part_name in options.part or PARTS:
            root = cache_root if part_name in CACHING_PARTS else temporary_root
            table = ResultTable(options.rows, interfaces, options.size or SIZE_FACTORS, has_peers, timer, peer_timer)
            try:
                PARTS[part_name](options.data_directory.absolute(), create_work_directory(root / part_name), table)
            finally:
                for line in table.format_lines():
                    print(line, flush=True)


if __name__ == "__main__":
    main()
