"""Load a network as a function from arrays to arrays, on the backend that suits this machine."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from content_models.runtime.cache import guard_model_loading
from content_models.runtime.machine import get_device
from content_models.runtime.openvino_backend import CompiledNetwork, import_openvino
from content_models.runtime.torch_backend import DynamicBatcher, TorchNetwork

if TYPE_CHECKING:
    from torch import nn


class Network(Protocol):
    """A loaded network. It takes one array for each input, and returns one array for each output."""

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]: ...


@dataclass(frozen=True)
class ExportSpec:
    """A torch module with example inputs. An axis that varies between calls needs a size of 2 or more in `example`."""

    module: nn.Module
    example: tuple[np.ndarray, ...]
    ranges: Mapping[str, np.ndarray] | None = None
    """The result of `int8.measure_ranges`. A CPU runs the layers that it names in int8."""
    fixed_row_shape: bool = False
    """Whether only the first axis varies. A reshape of several symbolic axes can stall the export in sympy."""


def load_network(
    key: str, build_spec: Callable[[], ExportSpec], *, exact: bool = False, dynamic_batching: bool = False
) -> Network:
    """Return the network whose weights `key` identifies. On a CPU, `build_spec` is called only if `key` is not cached.

    `exact` forces float32 arithmetic. On a GPU, `dynamic_batching` joins the calls of several threads into one batch.
    """
    if get_device() == "cuda":
        with guard_model_loading(key):
            network = TorchNetwork(build_spec().module, "cuda", half=not exact)
        return DynamicBatcher(network) if dynamic_batching else network
    return CompiledNetwork(key, lambda: _convert_spec(build_spec()), exact=exact, exporter=_get_torch_version())


def load_onnx(key: str, read_model: Callable[[ModuleType], Any], *, exact: bool = False) -> Network:
    """Return the network that `read_model` builds from the `openvino` module. It runs on the CPU, even beside a GPU."""
    return CompiledNetwork(key, lambda: read_model(import_openvino()), exact=exact, exporter="onnx")


@cache
def _get_torch_version() -> str:
    """Read the version from the package's metadata, since a warm run must not import torch."""
    return f"torch-{version('torch')}"


def _convert_spec(spec: ExportSpec) -> Any:
    from content_models.runtime.conversion import convert_module

    return convert_module(spec.module, spec.example, spec.ranges or {}, fixed_row_shape=spec.fixed_row_shape)
