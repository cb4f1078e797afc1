"""Print the disk space of the installed libraries that the project needs, and how much of it is for CUDA."""

import re
from collections import Counter
from importlib.metadata import Distribution, distribution
from importlib.util import cache_from_source
from pathlib import Path

from packaging.requirements import Requirement

PROJECT = "content-understanding"
CUDA_DISTRIBUTION_PATTERN = re.compile(r"nvidia-.*|cuda-.*|triton")
CUDA_FILE_PATTERN = re.compile(r"torch(vision)?.*/lib[^/]*(cuda|nvshmem)[^/]*")
"""The libraries that only the CUDA builds of torch and torchvision have."""


def collect_distributions(requirement: Requirement, distributions: dict[tuple[str, str], Distribution]) -> None:
    """Add what `requirement` installs to `distributions`, by name and extra."""
    package = distribution(requirement.name)
    for extra in ("", *requirement.extras):
        if (package.name, extra) in distributions:
            continue
        distributions[package.name, extra] = package
        for dependency in map(Requirement, package.requires or ()):
            if not dependency.marker or dependency.marker.evaluate({"extra": extra}):
                collect_distributions(dependency, distributions)


def measure_bytes(requirement: str) -> Counter[bool]:
    """Return the size of the files and bytecode that `requirement` installs, by whether they are for CUDA."""
    distributions: dict[tuple[str, str], Distribution] = {}
    collect_distributions(Requirement(requirement), distributions)
    byte_counts: Counter[bool] = Counter()
    for (name, extra), package in distributions.items():
        if extra:
            continue
        for file in package.files or ():
            if file.suffix == ".pyc":  # only pip lists them
                continue
            is_cuda = bool(CUDA_DISTRIBUTION_PATTERN.fullmatch(name) or CUDA_FILE_PATTERN.fullmatch(str(file)))
            path = file.locate()
            paths = [path, Path(cache_from_source(path))] if path.suffix == ".py" else [path]
            byte_counts[is_cuda] += sum(path.stat().st_size for path in paths if path.exists())
    return byte_counts


def main() -> None:
    print("| Requirement | Without CUDA | CUDA |\n|---|---|---|")
    for requirement in (PROJECT, f"{PROJECT}[dev]"):
        byte_counts = measure_bytes(requirement)
        print(f"| `{requirement}` | {byte_counts[False] / 1e9:.2f} GB | {byte_counts[True] / 1e9:.2f} GB |")


if __name__ == "__main__":
    main()
