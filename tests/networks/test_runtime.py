"""Exporting, caching and serving networks."""

import copy
import os
import platform
import shutil
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file

import content_models
from content_models.errors import ModelUnavailableError
from content_models.layers import BiLstm
from content_models.model_names import SENTENCE_ENCODER
from content_models.ocr import ppocr
from content_models.runtime import ExportSpec, conversion, load_network, machine
from content_models.runtime.batches import run_row_batches
from content_models.runtime.cache import get_or_create_directory
from content_models.runtime.int8 import measure_ranges
from content_models.runtime.int8_graph import quantize_convolutions
from content_models.runtime.openvino_backend import import_openvino
from content_models.runtime.torch_backend import DynamicBatcher, TorchNetwork
from content_models.text.encoder.model import TextEncoder, load_text_encoder
from content_models.text.encoder.network import SumPooledTransformer
from content_models.vision.faces.detection import detect_faces
from content_models.vision.image_text import siglip
from content_models.vision.image_text.network import ImageTower
from support import SAMPLE_DIRECTORY, load_sample_image, parse_json_lines

EVENT_TIMEOUT_S = 20
OTHER_SERVING_MODULES = [
    "content_models.audio.speech",
    "content_models.graph.relations",
    "content_models.ocr.loading",
    "content_models.ocr.scripts",
    "content_models.ocr.tracking",
    "content_models.runtime.ivf_index",
    "content_models.vision.faces.chain",
    "content_models.vision.faces.gallery",
    "content_models.vision.frame_clustering",
    "content_models.vision.image_text.siglip",
    "content_models.vision.quality",
    "content_models.vision.video_signature",
]


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("UNDERSTANDING_CACHE", str(tmp_path / "缓存"))


@pytest.fixture
def cpu_backend(empty_cache, monkeypatch):
    monkeypatch.setattr("content_models.runtime.network.get_device", lambda: "cpu")


def run_python(script, **environment):
    return subprocess.check_output([sys.executable, "-c", script], env=os.environ | environment, text=True)


def test_network_is_exported_once_and_accepts_any_batch_size(cpu_backend):
    layer = torch.nn.Linear(3, 2)
    inputs = np.ones((5, 3), np.float32)
    expected = layer(torch.tensor(inputs)).detach().numpy()
    export_count = 0

    def build_spec():
        nonlocal export_count
        export_count += 1
        return ExportSpec(layer, (inputs[:2],))

    for _ in range(2):
        [outputs] = load_network("layer", build_spec, exact=True)(inputs)
        assert outputs == pytest.approx(expected, abs=2e-3)
    assert export_count == 1


def test_network_is_exported_again_for_another_torch_version(cpu_backend, monkeypatch):
    exported_versions = []

    def load_with_torch_version(torch_version):
        def build_spec():
            exported_versions.append(torch_version)
            return ExportSpec(torch.nn.Linear(3, 2), (np.ones((2, 3), np.float32),))

        monkeypatch.setattr("content_models.runtime.network._get_torch_version", lambda: torch_version)
        load_network("layer", build_spec)

    for torch_version in ("torch-1", "torch-1", "torch-2"):
        load_with_torch_version(torch_version)
    assert exported_versions == ["torch-1", "torch-2"]


@pytest.mark.parametrize(("row_count", "length"), [(1, 1), (1, 40), (2, 4), (7, 3)])
def test_exported_lstm_accepts_any_batch_size_and_length(cpu_backend, row_count, length):
    torch.manual_seed(0)
    module = BiLstm(5, 6)
    example = (np.ones((2, 4, 5), np.float32), np.ones((2, 4), np.float32))
    network = load_network("lstm", lambda: ExportSpec(module, example), exact=True)
    inputs = torch.randn(row_count, length, 5)
    mask = torch.ones(row_count, length)
    [outputs] = network(inputs.numpy(), mask.numpy())
    assert outputs == pytest.approx(module(inputs, mask).detach().numpy(), abs=2e-3)


def test_static_axis_rejects_another_size(cpu_backend):
    class RowMean(torch.nn.Module):
        def forward(self, rows):
            return rows.sum(0) / len(rows)  # len() makes the example's size a constant of the graph

    network = load_network("mean", lambda: ExportSpec(RowMean(), (np.ones((2, 3), np.float32),)), exact=True)
    with pytest.raises(RuntimeError, match="shape"):
        network(np.ones((5, 3), np.float32))


def test_int8_layer_tolerates_an_outlier_channel(cpu_backend):
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(64, 64))
    inputs = torch.randn(200, 64)
    inputs[:, 0] *= 100
    module[0].weight.data[:, 0] /= 100
    expected = module(inputs).detach().numpy()
    ranges = measure_ranges(module, lambda: module(inputs))
    network = load_network("int8", lambda: ExportSpec(module, (inputs.numpy(),), ranges), exact=True)
    [outputs] = network(inputs.numpy())
    relative_error = np.abs(outputs - expected).mean() / np.abs(expected).mean()
    assert relative_error < 0.1
    assert relative_error > 1e-3, "the layer was not quantized"


def test_int8_convolutions_equal_the_matrix_products_and_need_no_transpose_between_them(monkeypatch):
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(16, 64), torch.nn.GELU(), torch.nn.Linear(64, 16))
    inputs = torch.randn(3, 5, 16)
    ranges = measure_ranges(module, lambda: module(inputs))

    def convert_and_run(as_convolutions):
        monkeypatch.setattr(conversion, "has_only_avx2", lambda: as_convolutions)
        model = conversion.convert_module(copy.deepcopy(module), [inputs.numpy()], ranges, fixed_row_shape=False)
        compiled_model = import_openvino().Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        return compiled_model(inputs.numpy())[0], Counter(node.get_type_name() for node in model.get_ops())

    expected, _ = convert_and_run(as_convolutions=False)
    outputs, operation_counts = convert_and_run(as_convolutions=True)

    assert operation_counts["Convolution"] == 2
    assert operation_counts["Transpose"] == 2
    assert np.abs(outputs - expected).mean() / np.abs(expected).mean() < 0.01


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the instruction sets are Intel's")
def test_cache_is_shared_by_two_instruction_sets(empty_cache):
    script = """
import cv2, numpy as np
from content_models.ocr.ppocr import load_pp_recogniser
crop = cv2.putText(np.zeros((48, 128, 3), np.uint8), "cats", (9, 36), 0, 1.3, (255, 255, 255), 2)
print(load_pp_recogniser()(crop)[0])
"""
    for instruction_set in ("ALL", "AVX2"):
        assert run_python(script, ONEDNN_MAX_CPU_ISA=instruction_set) == "cats\n"


def test_download_succeeds_with_very_long_hub_timeouts(tmp_path):
    script = f"""
from content_models.pretrained import download_model
download_model({SENTENCE_ENCODER!r}, ["*config*.json"])
"""
    run_python(script, HF_HUB_ETAG_TIMEOUT="2000000000", HF_HUB_DOWNLOAD_TIMEOUT="2000000000", HF_HOME=str(tmp_path))
    assert len(list(tmp_path.glob("hub/*/snapshots/*/tokenizer_config.json"))) == 1


def test_cache_discards_an_interrupted_entry(empty_cache):
    def populate_and_fail(directory):
        (directory / "incomplete").touch()
        raise ConnectionError("connection reset")

    with pytest.raises(ModelUnavailableError, match="connection reset"):
        get_or_create_directory("model", populate_and_fail)
    cache_directory = get_or_create_directory("model", lambda directory: (directory / "complete").touch())
    assert [path.name for path in cache_directory.iterdir()] == ["complete"]


def test_served_text_encoder_matches_torch_float32():
    texts = ["小威赢得大满贯", "The bank cut its rates. " * 40]
    reference = TextEncoder(SENTENCE_ENCODER)
    reference._network = TorchNetwork(SumPooledTransformer(SENTENCE_ENCODER), "cpu", half=False)
    # Without VNNI, OpenVINO's int8 products saturate at 16 bits.
    has_vnni = any(flag in Path("/proc/cpuinfo").read_text() for flag in ("avx512_vnni", "avx_vnni"))
    cosines = (load_text_encoder(SENTENCE_ENCODER).embed_texts(texts) * reference.embed_texts(texts)).sum(axis=1)
    assert cosines.min() > (0.995 if has_vnni else 0.994)


def test_served_image_tower_matches_torch_float32():
    images = [load_sample_image(name, (224, 224)) for name in ("cat", "space")]
    [expected] = TorchNetwork(ImageTower(), "cpu", half=False)(np.stack(images))
    cosines = (siglip.embed_images(images) * expected).sum(axis=1)
    assert cosines.min() > 0.99


def test_rewritten_detector_head_matches_the_published_model():
    openvino = import_openvino()
    frame = load_sample_image("cat", (320, 160))
    cv2.putText(frame, "Nine lives", (20, 90), 0, 1.5, (255, 255, 255), 3)

    def predict_probabilities(model):
        return openvino.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})([frame[None]])[0]

    expected = predict_probabilities(ppocr.read_model(openvino, ppocr.locate_onnx_file("", "det")))
    actual = predict_probabilities(ppocr.build_detector(openvino, ""))
    assert expected.max() > 0.9, "the published model detected no text"
    assert np.abs(actual - expected).max() < 1e-3


def test_int8_text_detector_matches_float32():
    openvino = import_openvino()
    frame = load_sample_image("cat", (320, 160))
    cv2.putText(frame, "Nine lives", (20, 90), 0, 1.5, (255, 255, 255), 3)

    def predict_mask(model):
        compiled_model = openvino.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        return compiled_model([frame[None]])[0] > ppocr.PIXEL_THRESHOLD

    detector = ppocr.build_detector(openvino, "")
    expected_mask = predict_mask(detector)
    ranges = load_file(ppocr.DETECTOR_RANGES_PATH)
    quantize_convolutions(detector, ranges)
    mask = predict_mask(detector)
    assert Counter(node.get_type_name() for node in detector.get_ops())["FakeQuantize"] == len(ranges)
    assert (mask & expected_mask).sum() / (mask | expected_mask).sum() > 0.95


def test_dynamic_batcher_joins_calls_that_arrive_while_it_is_busy():
    batch_sizes = []
    network_started = threading.Event()
    calls_queued = threading.Event()

    class Doubler(torch.nn.Module):
        def forward(self, rows):
            batch_sizes.append(len(rows))
            network_started.set()
            calls_queued.wait(EVENT_TIMEOUT_S)
            return 2 * rows

    network = DynamicBatcher(TorchNetwork(Doubler(), "cpu", half=False))
    inputs = [np.full((row_count, 2), row_count) for row_count in range(1, 5)]
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(network, inputs[0])]
        network_started.wait(EVENT_TIMEOUT_S)
        futures += [pool.submit(network, rows) for rows in inputs[1:]]
        while len(network._pending_calls) < 3:
            time.sleep(0.01)
        calls_queued.set()
    assert batch_sizes == [1, 9]
    assert [future.result()[0].tolist() for future in futures] == [(2 * rows).tolist() for rows in inputs]


@given(st.lists(st.integers(1, 9), max_size=12), st.integers(1, 20))
def test_row_batches_return_each_items_rows(row_counts, target_row_count):
    def encode_rows(item_indices, row_indices):
        return [100 * item_indices + row_indices]

    items = [(np.full(row_count, index), np.arange(row_count)) for index, row_count in enumerate(row_counts)]
    outputs = run_row_batches(encode_rows, items, target_row_count)
    assert [output.tolist() for output in outputs] == [encode_rows(*item)[0].tolist() for item in items]


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/pod/app", {"pod/cpu.max": "200000 100000", "pod/app/cpu.max": "max 100000"}, 2),
        (
            "3:cpu,cpuacct:/app",
            {"cpu,cpuacct/cpu.cfs_quota_us": "400000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            4,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_thread_count_follows_the_cpu_quota(tmp_path, monkeypatch, membership, files, expected):
    for name, content in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "CGROUP_MEMBERSHIP_PATH", tmp_path / "membership")
    monkeypatch.setattr(machine, "_process_count", 1)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(8)))
    assert machine.get_thread_count() == expected


def test_face_detection_is_thread_safe():
    image = load_sample_image("space", (400, 300))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: detect_faces(image, upsample=True), range(24)))
    assert results == [detect_faces(image, upsample=True)] * 24


def test_serving_modules_and_packages_do_not_import_torch():
    package_directory = Path(content_models.__file__).parent
    model_paths = [path.with_suffix("") for path in package_directory.rglob("model.py")]
    package_paths = [path.parent for path in package_directory.rglob("__init__.py")]
    module_names = [".".join(path.relative_to(package_directory.parent).parts) for path in model_paths + package_paths]
    assert "content_models.ranking.clicks.model" in module_names
    script = f"""
import importlib, sys
for module_name in {module_names + OTHER_SERVING_MODULES!r}:
    importlib.import_module(module_name)
    if "torch" in sys.modules:
        print(module_name)
        break
"""
    assert run_python(script) == ""


@pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA serves in torch")
def test_warm_run_imports_no_torch_and_opens_no_connection(sample_home, harness):
    rows = [row for row in parse_json_lines((SAMPLE_DIRECTORY / "feed.jsonl").read_text()) if "video" not in row]
    harness.write_file("articles.jsonl", rows)
    shutil.copy(SAMPLE_DIRECTORY / "videos" / "cat.mp4", harness.feed_directory)
    script = f"""
import sys

def print_connection(event, _arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        print(event)

sys.addaudithook(print_connection)
from understanding.cli.main import app
app(["run", {str(harness.feed_directory)!r}], standalone_mode=False)
print(sorted({{"torch", "transformers", "airflow", "openvino"}} & sys.modules.keys()))
"""
    assert run_python(script) == "['openvino']\n"
