"""Quantize linear layers to int8, which a CPU runs about twice as fast as bfloat16.

Quantization is static: each input's range is measured once and stored with the model, so a result never depends on
the other inputs that were served.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

INT8_MIN = -128
INT8_MAX = 127
MIN_RANGE = 1e-2
"""The range of a channel that stays near 0 during measurement."""
FEED_FORWARD_RATIO = 4
"""The inner width of a transformer's feed-forward block, relative to the width of its states."""


def iter_linear_layers(module: nn.Module) -> Iterator[tuple[str, nn.Linear]]:
    """Yield the name and the layer of each `nn.Linear` in `module`. Layers may be replaced during the iteration."""
    return ((name, layer) for name, layer in list(module.named_modules()) if isinstance(layer, nn.Linear))


def is_transformer_block_layer(layer_name: str) -> bool:
    """Return whether `layer_name` is in one of a transformer's numbered blocks, which do nearly all its work."""
    return bool(re.search(r"\.\d+\.", layer_name))


def measure_ranges(module: nn.Module, run_calibration: Callable[[], object]) -> dict[str, np.ndarray]:
    """Return the maximum magnitude of each input channel of each linear layer of `module` during `run_calibration`."""
    ranges: dict[str, np.ndarray] = {}

    def record_range(layer_name: str, _layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        magnitudes = inputs[0].flatten(0, -2).abs().amax(0).float().cpu().numpy()
        ranges[layer_name] = np.maximum(magnitudes, ranges.get(layer_name, MIN_RANGE))

    hooks = [layer.register_forward_pre_hook(partial(record_range, name)) for name, layer in iter_linear_layers(module)]
    with torch.no_grad():
        run_calibration()
    for hook in hooks:
        hook.remove()
    return ranges


class Int8WeightLinear(nn.Module):
    """A linear layer with int8 `weight` and float inputs, for a network whose speed is limited by reading its weights.

    inputs [..., input channels] -> [..., output channels].
    """

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        weight_scale = weight.abs().amax(1, keepdim=True).clamp(min=1e-8) / INT8_MAX
        self.bias = bias
        self.weight_scale = nn.Buffer(weight_scale)
        self.weight = nn.Buffer((weight / weight_scale).round().to(torch.int8))

    def forward(self, inputs: Tensor) -> Tensor:
        return nn.functional.linear(inputs, self.weight.float() * self.weight_scale, self.bias)


class Int8Linear(Int8WeightLinear):
    """A linear layer with int8 inputs and weights, after SmoothQuant (Xiao et al., 2023).

    inputs [..., input channels] -> [..., output channels].

    Each input channel is divided by the square root of its range, and its weights are multiplied by it, so that BERT's
    few outlier channels do not take up the 256 levels. Unlike the paper's, this factor ignores the weights, so layers
    that share an input quantize it once.
    """

    def __init__(self, layer: nn.Linear, input_range: Tensor) -> None:
        smoothing = input_range.sqrt()
        super().__init__(layer.weight.detach() * smoothing, layer.bias)
        self.input_scale = float(smoothing.max()) / INT8_MAX
        self.inverse_smoothing = nn.Buffer(1 / smoothing)

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.dim() == 2:  # OpenVINO 2026.5 computes this graph wrongly for a two-dimensional input
            return self.forward(inputs[None])[0]
        return super().forward(self._quantize(inputs * self.inverse_smoothing))

    def _quantize(self, smoothed_inputs: Tensor) -> Tensor:
        return torch.fake_quantize_per_tensor_affine(smoothed_inputs, self.input_scale, 0, INT8_MIN, INT8_MAX)


class Int8Convolution(Int8Linear):
    """An `Int8Linear` that is exported as a convolution of kernel size 1.

    inputs [batch, tokens, input channels] -> [batch, tokens, output channels].

    On a CPU with only AVX2, OpenVINO's int8 matrix product is no faster than float32, and its convolution is twice as
    fast. Both do the same arithmetic.
    """

    def __init__(self, layer: nn.Linear, input_range: Tensor) -> None:
        super().__init__(layer, input_range)
        self.kernel = nn.Buffer(self.weight[..., None].clone())
        self.kernel_scale = nn.Buffer(self.weight_scale[..., None].clone())

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.dim() != 3:
            return super().forward(inputs)
        output_width, input_width = self.weight.shape
        if input_width == FEED_FORWARD_RATIO * output_width:
            # The second layer of a feed-forward block transposes first, so that `conversion` can remove the transpose.
            channels = self._quantize(inputs.transpose(1, 2) * self.inverse_smoothing[:, None])
        else:
            channels = self._quantize(inputs * self.inverse_smoothing).transpose(1, 2)
        return nn.functional.conv1d(channels, self.kernel.float() * self.kernel_scale, self.bias).transpose(1, 2)


def quantize_linear_layers(
    module: nn.Module, ranges: Mapping[str, np.ndarray], layer_type: type[Int8Linear] = Int8Linear
) -> None:
    """Replace each linear layer of `module` that `ranges` names with a `layer_type`."""
    for name, layer in iter_linear_layers(module):
        if name in ranges:
            module.set_submodule(name, layer_type(layer, torch.tensor(ranges[name])))


def quantize_weights(module: nn.Module) -> None:
    """Replace each linear layer of `module` with an `Int8WeightLinear`, which needs no measured range."""
    for name, layer in iter_linear_layers(module):
        module.set_submodule(name, Int8WeightLinear(layer.weight.detach(), layer.bias))
