"""Cut PP-OCR's networks before their output layers, as frozen backbones for PSENet and the attention recogniser.

`weights` is as in `ppocr`. `model_name` is `det` for the detector or `rec` for the recogniser.
"""

import hashlib
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from content_models.errors import ModelUnavailableError
from content_models.model_directory import DIGEST_LENGTH, ModelDirectory
from content_models.ocr.ppocr import (
    evaluate_constant,
    get_ocr_version,
    load_detection_network,
    locate_onnx_file,
    pad_line,
    read_embedded_characters,
    read_model,
)
from content_models.runtime import Network, load_onnx
from content_models.runtime.openvino_backend import import_openvino

PPOCR_BACKBONE = "PP-OCRv6"
LATERAL_KERNEL_NAMES = ("conv2d_64.w_0", "conv2d_74.w_0", "conv2d_84.w_0", "conv2d_94.w_0")
"""The kernels of the convolutions that read the detector's four stages, at strides 4, 8, 16 and 32."""
DETECTION_CHANNELS = (48 + 96, 96, 192, 384)
"""The channels of each stage. The first stage is concatenated with the 96 channels of PP-OCR's fused pyramid."""
VISUAL_CHANNELS = 384
"""The output width of the recogniser's convolutions."""
CONTEXT_CHANNELS = 120
"""The output width of the recogniser's transformer, which its CTC projection reads."""


class CtcProjection(NamedTuple):
    """The output layer of PP-OCR's recogniser. Row 0 is the CTC blank, and row i + 1 is `alphabet[i]`."""

    alphabet: list[str]
    weight: np.ndarray
    """[alphabet + 1, CONTEXT_CHANNELS]."""
    bias: np.ndarray


def build_backbone_config(weights: str, model_name: str) -> dict[str, str]:
    """Return the config keys with which a trained model identifies its PP-OCR backbone."""
    digest = hashlib.sha256(locate_onnx_file(weights, model_name).read_bytes()).hexdigest()
    return {"backbone": PPOCR_BACKBONE, "backbone_digest": digest[:DIGEST_LENGTH]}


def has_ppocr_backbone(config: dict[str, Any]) -> bool:
    """Return whether the network of `config` reads PP-OCR's features, and not pixels."""
    return config.get("backbone") == PPOCR_BACKBONE


def verify_backbone(directory: ModelDirectory, weights: str, model_name: str) -> None:
    """Raise `ModelUnavailableError` if the model in `directory` was trained on another PP-OCR file than `weights`'."""
    if not build_backbone_config(weights, model_name).items() <= directory.config.items():
        raise ModelUnavailableError(
            f"{directory.path} was trained on other PP-OCR weights than {locate_onnx_file(weights, model_name)}; "
            "restore the setting `ocr_weights`, or train the model again"
        )


def _list_nodes(model: Any, type_name: str) -> list[Any]:
    return [node for node in model.get_ordered_ops() if node.get_type_name() == type_name]


def _cut_detector(openvino: ModuleType, weights: str) -> Any:
    model = read_model(openvino, locate_onnx_file(weights, "det"))
    inputs_by_kernel_name = {
        node.input_value(1).get_node().get_friendly_name(): node.input_value(0)
        for node in _list_nodes(model, "Convolution")
    }
    first_stage, *later_stages = (inputs_by_kernel_name[name] for name in LATERAL_KERNEL_NAMES)
    fused_pyramid = _list_nodes(model, "Concat")[-1].output(0)
    first_output = openvino.opset13.concat([first_stage, fused_pyramid], 1).output(0)
    return openvino.Model([first_output, *later_stages], model.get_parameters())


def load_detection_backbone(weights: str) -> Network:
    """Return a network from uint8 BGR pixels [batch, height, width, 3] to four maps with DETECTION_CHANNELS."""
    return load_detection_network("text detector backbone", _cut_detector, weights)


def _cut_recogniser(openvino: ModuleType, weights: str) -> Any:
    model = read_model(openvino, locate_onnx_file(weights, "rec"))
    opset = openvino.opset13
    [pooling_node] = _list_nodes(model, "AvgPool")
    context_node = _list_nodes(model, "Squeeze")[-1]
    features = opset.concat([opset.squeeze(pooling_node, [2]), context_node], 1)
    return openvino.Model([opset.transpose(features, [0, 2, 1])], model.get_parameters())


class RecognitionBackbone:
    """PP-OCR's recogniser without its CTC projection."""

    def __init__(self, weights: str) -> None:
        key = f"text recogniser backbone {get_ocr_version(weights)}"
        self._network = load_onnx(key, lambda openvino: _cut_recogniser(openvino, weights))

    def __call__(self, crop: np.ndarray) -> np.ndarray:
        """Return [steps, VISUAL_CHANNELS + CONTEXT_CHANNELS] for a `crop` of LINE_HEIGHT. A step is 8 pixels."""
        [[features]] = self._network(pad_line(crop)[None])
        return features


def read_ctc_projection(weights: str) -> CtcProjection:
    """Return the output layer that `RecognitionBackbone` omits."""
    openvino = import_openvino()
    onnx_path = locate_onnx_file(weights, "rec")
    model = read_model(openvino, onnx_path)
    weight, bias = (
        evaluate_constant(openvino, _list_nodes(model, type_name)[-1].input_value(1)) for type_name in ("MatMul", "Add")
    )
    return CtcProjection([*read_embedded_characters(onnx_path), " "], weight.T.copy(), bias.ravel())
