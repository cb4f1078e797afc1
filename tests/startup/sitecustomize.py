"""Configures each Python process of the tests. conftest.py imports this, and puts it on the subprocesses' PYTHONPATH.

It turns this project's deprecation warnings into errors, and makes garbage collection less frequent.
"""

import gc
import warnings

CATEGORIES = (DeprecationWarning, PendingDeprecationWarning, FutureWarning)
# The packages, the DAG files (which Airflow imports with a prefix), the tests and their helpers, and main modules.
MODULE_PATTERN = r"(.*understanding|content_models|tests|.*\btest_|support$|servers$|video_edits$|__main__$).*"
GC_THRESHOLD = 100_000
"""At the default threshold, garbage collection takes a third of the time that importing Airflow takes."""

gc.set_threshold(GC_THRESHOLD)
for category in CATEGORIES:
    warnings.filterwarnings("error", category=category, module=MODULE_PATTERN)
