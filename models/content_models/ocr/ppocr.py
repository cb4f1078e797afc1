"""Serve PP-OCRv6 (PaddlePaddle): a DB text detector and a CTC text recogniser.

`weights` names a directory or hub repository with the ONNX files. If it is empty, the `rapidocr` wheel has them.
"""

from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import cv2
import numpy as np
from safetensors.numpy import load_file

from content_models.ocr.geometry import pad_width, resize_for_detection, select_largest_boxes
from content_models.pretrained import RANGES_DIRECTORY, get_model_version, locate_weights
from content_models.runtime import Network, load_onnx
from content_models.runtime.cache import get_or_create_array
from content_models.runtime.int8_graph import quantize_convolutions
from content_models.runtime.openvino_backend import has_only_avx2, import_openvino

DEFAULT_WEIGHTS_VERSION = "rapidocr-3.10.0"
"""The first release with the wheel's weights. It is in the fingerprint of stored OCR results, so it changes only when
the weights do."""
DETECTOR_RANGES_PATH = RANGES_DIRECTORY / "text-detector.safetensors"
"""The int8 statistics of the wheel's detector. The recogniser is not quantized, because it then misreads more words."""
PIXEL_THRESHOLD = 0.3
MIN_BOX_SCORE = 0.5
"""The minimum mean probability of a box's pixels."""
MIN_BOX_SIDE = 3
UNCLIP_RATIO = 1.6
"""The detector marks a shrunken core of each line. This ratio expands the core to the whole line."""
MIN_INPUT_WIDTH = 128
"""The recogniser misreads narrower inputs."""


def get_ocr_version(weights: str) -> str:
    """Return a string that changes when the PP-OCR files of `weights` change."""
    return f"PP-OCRv6 {get_model_version(weights) if weights else DEFAULT_WEIGHTS_VERSION}"


def locate_onnx_file(weights: str, model_name: str) -> Path:
    """Return the ONNX file of `model_name`, which is `det` for the detector or `rec` for the recogniser."""
    return locate_weights(
        weights, f"PP-OCRv6_{model_name}_small.onnx", package="rapidocr", package_directory="rapidocr/models"
    )


def read_model(openvino: ModuleType, path: Path) -> Any:
    """Return the published network with its preprocessing in the graph. It takes uint8 [1, height, width, 3]."""
    processor = openvino.preprocess.PrePostProcessor(openvino.Core().read_model(path))
    processor.input().tensor().set_element_type(openvino.Type.u8).set_layout(openvino.Layout("NHWC"))
    processor.input().model().set_layout(openvino.Layout("NCHW"))
    processor.input().preprocess().convert_element_type(openvino.Type.f32).mean(127.5).scale(127.5)
    return processor.build()


def evaluate_constant(openvino: ModuleType, output: Any) -> np.ndarray:
    """Return the value of the node output `output`, which must not depend on the network's input."""
    model = openvino.Model([output], [])
    return openvino.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})()[0]


def build_detector(openvino: ModuleType, weights: str) -> Any:
    """Return the published detector with an equivalent, faster head.

    The head's two 2×2 transposed convolutions take a fifth of the detector's time. They equal two 1×1 convolutions
    that output the 4×4 pixels of each cell as channels.
    """
    model = read_model(openvino, locate_onnx_file(weights, "det"))
    opset = openvino.opset13
    nodes = model.get_ordered_ops()
    first_node, second_node = (node for node in nodes if node.get_type_name() == "ConvolutionBackpropData")
    bias_nodes = [node for node in nodes[nodes.index(first_node) :] if node.get_type_name() == "Add"]
    first_kernel, second_kernel, *biases = (
        evaluate_constant(openvino, node.input_value(1)) for node in (first_node, second_node, *bias_nodes)
    )
    # Axes: i and h are the input and hidden channels, (a, b) the pixel in the first upsampling, (c, d) in the second.
    hidden_kernel = np.einsum("ihab->abhi", first_kernel).reshape(-1, len(first_kernel))
    output_kernel = np.einsum("ax,by,hcd->acbdxyh", np.eye(2), np.eye(2), second_kernel[:, 0]).reshape(16, -1)

    def add_convolution(name: str, inputs: Any, kernel: np.ndarray, bias: np.ndarray) -> Any:
        product = opset.convolution(inputs, kernel[..., None, None].astype(np.float32), [1, 1], [0, 0], [0, 0], [1, 1])
        product.set_friendly_name(name)  # the key of its int8 ranges
        return opset.add(product, np.resize(bias, (1, len(kernel), 1, 1)))

    hidden = opset.relu(add_convolution("head.hidden", first_node.input_value(0), hidden_kernel, biases[0]))
    cell_probabilities = opset.sigmoid(add_convolution("head.output", hidden, output_kernel, biases[1]))
    return openvino.Model([opset.depth_to_space(cell_probabilities, "blocks_first", 4)], model.get_parameters())


def load_detection_network(name: str, build_model: Callable[[ModuleType, str], Any], weights: str) -> Network:
    """Load the detector, or a part of it, from `build_model`. It runs in int8 on AVX2, unless `weights` is set."""
    key = f"{name} {get_ocr_version(weights)}"
    if weights or not has_only_avx2():
        return load_onnx(key, lambda openvino: build_model(openvino, weights))

    def build_int8_model(openvino: ModuleType) -> Any:
        model = build_model(openvino, weights)
        quantize_convolutions(model, load_file(DETECTOR_RANGES_PATH))
        return model

    return load_onnx(f"{key} int8", build_int8_model)


def pad_line(crop: np.ndarray) -> np.ndarray:
    """Pad the width of `crop` for the recogniser, to at least MIN_INPUT_WIDTH."""
    return pad_width(crop) if crop.shape[1] > MIN_INPUT_WIDTH else pad_width(crop, MIN_INPUT_WIDTH)


def read_embedded_characters(onnx_path: Path) -> list[str]:
    """Return the characters that RapidOCR stores in the metadata of a recogniser."""
    model = import_openvino().Core().read_model(onnx_path)
    return model.get_rt_info()["framework"]["character"].value.splitlines()


class PpDetector:
    """A `Detector` that runs PP-OCR's detection network."""

    def __init__(self, weights: str = "") -> None:
        self._network = load_detection_network("text detector", build_detector, weights)

    def __call__(self, image: np.ndarray) -> list[np.ndarray]:
        probabilities = self._network(resize_for_detection(image)[None])[0][0, 0]
        mask = cv2.dilate((probabilities > PIXEL_THRESHOLD).astype(np.uint8), np.ones((2, 2), np.uint8))
        contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        rectangles = []
        for contour in contours:
            centre, (width, height), angle = cv2.minAreaRect(contour)
            if min(width, height) < MIN_BOX_SIDE:
                continue
            left, top, bounds_width, bounds_height = cv2.boundingRect(contour)
            bounds = np.s_[top : top + bounds_height, left : left + bounds_width]
            if probabilities[bounds][mask[bounds] > 0].mean() > MIN_BOX_SCORE:
                margin = UNCLIP_RATIO * width * height / (width + height)
                rectangles.append((centre, (width + margin, height + margin), angle))
        return select_largest_boxes(rectangles, mask, image)


class PpRecogniser:
    """A `Recogniser` that runs PP-OCR's recognition network, with greedy CTC decoding."""

    def __init__(
        self, version: str, locate_file: Callable[[], Path], read_characters: Callable[[Path], list[str]]
    ) -> None:
        """Load the ONNX file that `locate_file` returns, and its characters, unless `version` is cached."""
        self._network = load_onnx(f"text recogniser {version}", lambda openvino: read_model(openvino, locate_file()))
        # The network's first output is the CTC blank, and its last is a space.
        self._alphabet = get_or_create_array(
            f"alphabet {version}", lambda: np.array(["", *read_characters(locate_file()), " "])
        )

    def __call__(self, crop: np.ndarray) -> tuple[str, float]:
        [[probabilities]] = self._network(pad_line(crop)[None])
        best_indices = probabilities.argmax(axis=1)
        is_character = (best_indices > 0) & (np.diff(best_indices, prepend=0) != 0)
        if not is_character.any():
            return "", 0.0
        best_probabilities = probabilities[np.arange(len(best_indices)), best_indices]
        text = "".join(self._alphabet[best_indices[is_character]]).strip()
        return text, float(best_probabilities[is_character].mean())


def load_pp_recogniser(weights: str = "") -> PpRecogniser:
    """Return PP-OCRv6's recogniser, which reads Chinese, Japanese and the languages in Latin script."""
    return PpRecogniser(get_ocr_version(weights), lambda: locate_onnx_file(weights, "rec"), read_embedded_characters)
