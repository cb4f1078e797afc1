"""Quantize the convolutions of an OpenVINO model to int8, for a network that has no torch module.

As in `int8`, quantization is static, and each input channel is rescaled as in SmoothQuant (Xiao et al., 2023).
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from content_models.runtime.openvino_backend import import_openvino

LEVEL_COUNT = 256
MAX_WEIGHT_LEVEL = 63
"""Weights have 7 bits, because AVX2 adds pairs of products in 16 bits, which 8-bit weights would saturate."""
MIN_RANGE = 1e-3
"""The range of a channel that is constant during measurement."""
HEADROOM_EXPONENT = 0.25
"""A channel's range is widened by its ratio to the widest range, to this power. This is 1 - alpha in SmoothQuant."""


def _list_convolutions(model: Any) -> list[Any]:
    """Return the dense convolutions of `model` whose kernel is a constant."""
    return [
        node
        for node in model.get_ordered_ops()
        if node.get_type_name() == "Convolution" and node.input_value(1).get_node().get_type_name() == "Constant"
    ]


def measure_input_statistics(model: Any, inputs: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
    """Return the minimum, maximum and mean [3, channels] of each convolution's input, as `model` runs on `inputs`.

    The first convolution is omitted, and so are those of globally pooled values: int8 would save them no time.
    """
    openvino = import_openvino()
    convolutions = _list_convolutions(model)[1:]
    probe = openvino.Model([node.input_value(0) for node in convolutions], model.get_parameters())
    compiled_probe = openvino.Core().compile_model(probe, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    rows_by_name: dict[str, list[list[np.ndarray]]] = {}
    for array in inputs:
        for node, [feature_maps] in zip(convolutions, compiled_probe([array]).to_tuple(), strict=True):
            values = feature_maps.reshape(len(feature_maps), -1)
            if values.shape[1] > 1:
                row = [values.min(axis=1), values.max(axis=1), values.mean(axis=1)]
                rows_by_name.setdefault(node.get_friendly_name(), []).append(row)
    statistics = {}
    for name, rows in rows_by_name.items():
        minima, maxima, means = np.swapaxes(rows, 0, 1)
        statistics[name] = np.stack([minima.min(axis=0), maxima.max(axis=0), means.mean(axis=0)])
    return statistics


def quantize_convolutions(model: Any, statistics: Mapping[str, np.ndarray]) -> None:
    """Quantize each convolution of `model` that `statistics`, a result of `measure_input_statistics`, names."""
    for node in _list_convolutions(model):
        if node.get_friendly_name() in statistics:
            _quantize_convolution(node, *statistics[node.get_friendly_name()][..., None, None])
    model.validate_nodes_and_infer_types()


def _quantize_convolution(node: Any, minima: np.ndarray, maxima: np.ndarray, means: np.ndarray) -> None:
    """Map each input channel's range to unsigned levels, and fold the inverse mapping into the kernel and a bias."""
    opset = import_openvino().opset13
    minima = np.minimum(minima, 0)
    ranges = np.maximum(maxima - minima, MIN_RANGE)
    headroom = (ranges.max() / ranges) ** HEADROOM_EXPONENT
    lows = minima * headroom
    widths = ranges * headroom
    inputs = node.input_value(0)
    pads_begin, pads_end = ([0, 0, *node.get_attributes()[name]] for name in ("pads_begin", "pads_end"))
    if minima.any() and any(pads_begin + pads_end):
        # The convolution's own padding would have level 0, which stands for the minimum.
        inputs = opset.pad(inputs, pads_begin, pads_end, "constant")
        node.set_attribute("pads_begin", [0, 0])
        node.set_attribute("pads_end", [0, 0])
    # The output levels are multiples of 1/256, so that the kernel's scales are within the range of float16.
    max_output = np.float32(1 - 1 / LEVEL_COUNT)
    levels = opset.fake_quantize(inputs, lows[None], (lows + widths)[None], np.float32(0), max_output, LEVEL_COUNT)

    kernel = node.input_value(1).get_node().get_data()
    scaled_kernel = kernel * widths / max_output
    scales = np.maximum(np.abs(scaled_kernel).max(axis=(1, 2, 3), keepdims=True), 1e-8) / MAX_WEIGHT_LEVEL
    integer_kernel = np.rint(scaled_kernel / scales).astype(np.int8)
    # The bias restores the mean output, which corrects for both `lows` and the rounding (Nagel et al., 2019).
    mean_levels = (means - lows) / widths * max_output
    bias = (kernel * means - integer_kernel * scales * mean_levels).sum(axis=(1, 2, 3))

    consumers = node.output(0).get_target_inputs()
    node.input(0).replace_source_output(levels.output(0))
    node.input(1).replace_source_output(opset.multiply(opset.convert(integer_kernel, "f32"), scales).output(0))
    biased_output = opset.add(node, bias[None, :, None, None]).output(0)
    for consumer in consumers:
        consumer.replace_source_output(biased_output)
