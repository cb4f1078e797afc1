"""Compile a network with OpenVINO, cache it, and serve it on the CPU."""

import logging
import os
import tempfile
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from content_models.runtime.cache import get_or_create_directory, wrap_model_errors
from content_models.runtime.machine import get_thread_count
from content_models.runtime.worker_threads import get_stream_count, raise_if_cancelled

log = logging.getLogger(__name__)

EXPORT_FORMAT = 4
"""Part of every cache key. Increment it when the forward pass or the shipped int8 ranges of any network change."""
BLOB_FILE = "network.blob"


@cache
def import_openvino() -> ModuleType:
    """Return the `openvino` module, imported with its telemetry disabled."""
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # otherwise the import sends a usage event
    # If only one of these two variables is set, OpenVINO mixes kernels of different instruction sets and crashes.
    if max_instruction_set := os.environ.get("ONEDNN_MAX_CPU_ISA"):
        os.environ.setdefault("OV_CPU_MAX_ISA", max_instruction_set)
    import openvino

    return openvino


@cache
def _get_core() -> Any:
    return import_openvino().Core()


@cache
def _get_runtime_requirements() -> str:
    """Return the release and the instruction set that OpenVINO compiles for. Only a compiled model reports them."""
    openvino = import_openvino()
    parameter = openvino.opset13.parameter([1], np.float32)
    minimal_model = openvino.Model([openvino.opset13.relu(parameter)], [parameter])
    return _get_core().compile_model(minimal_model, "CPU").get_property("RUNTIME_REQUIREMENTS")


def has_only_avx2() -> bool:
    """Return whether OpenVINO compiles for AVX2, with neither VNNI nor AVX-512."""
    return "isa=Intel AVX2" in _get_runtime_requirements().split(";")


class CompiledNetwork:
    """An OpenVINO network that maps arrays to arrays. Thread-safe.

    The cache holds the network compiled for this type of CPU, which loads five times as fast as its graph.
    """

    def __init__(self, key: str, build_model: Callable[[], Any], *, exact: bool, exporter: str) -> None:
        """Compile the result of `build_model` unless `key` is cached. `exact` forces float32 arithmetic.

        `exporter` names the library and version that `build_model` exports with. It is part of the cache key.
        """
        capabilities = _get_core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        self._key = key
        self._lock = threading.Lock()
        self._thread_state = threading.local()
        self._models_by_stream_count: dict[int, Any] = {}
        self._blobs: list[Any] = []
        self._options = {
            "INFERENCE_PRECISION_HINT": "bf16" if not exact and "BF16" in capabilities else "f32",
            "ENABLE_CPU_PINNING": False,  # other shards and the video decoder share these cores
        }

        def save_blob(directory: Path) -> None:
            log.info("Preparing %s for this machine; this happens once", key)
            with tempfile.TemporaryDirectory(dir=directory) as temporary_directory:
                graph_path = Path(temporary_directory, "network.xml")
                import_openvino().save_model(build_model(), graph_path)  # compresses the weights to float16
                compiled_model = _get_core().compile_model(graph_path, "CPU", self._options)
                (directory / BLOB_FILE).write_bytes(compiled_model.export_model().getbuffer())

        toolchain = f"export-{EXPORT_FORMAT} {exporter} openvino-{import_openvino().__version__}"
        target = f"{_get_runtime_requirements()} {capabilities} {self._options}"
        self._blob_path = get_or_create_directory(f"{key} {toolchain} {target}", save_blob) / BLOB_FILE

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        raise_if_cancelled()
        stream_count = get_stream_count()
        if not hasattr(self._thread_state, "request"):
            self._thread_state.request = self._load_model(stream_count).create_infer_request()
        request = self._thread_state.request
        if stream_count == 1:
            return list(request.infer(list(inputs), share_inputs=True).to_tuple())
        # Only an asynchronous request runs on whichever stream is free.
        request.start_async(list(inputs), share_inputs=True)
        request.wait()
        return list(request.results.to_tuple())

    def _load_model(self, stream_count: int) -> Any:
        with self._lock, wrap_model_errors(f"{self._key} from {self._blob_path}"):
            if stream_count not in self._models_by_stream_count:
                blob = import_openvino().Tensor(np.memmap(self._blob_path, np.uint8, "c"), shared_memory=True)
                options = self._options | {"NUM_STREAMS": stream_count, "INFERENCE_NUM_THREADS": get_thread_count()}
                self._models_by_stream_count[stream_count] = _get_core().import_model(blob, "CPU", options)
                self._blobs.append(blob)  # the model reads the blob's memory, but holds no reference to it
            return self._models_by_stream_count[stream_count]
