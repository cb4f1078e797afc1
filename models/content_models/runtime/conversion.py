"""Convert a torch module to an OpenVINO model, through `torch.export`."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram, ShapesCollection
from torch.export._patches import register_lstm_while_loop_decomposition
from torch.fx.experimental.symbolic_shapes import is_concrete_int

from content_models.runtime.int8 import Int8Convolution, Int8Linear, quantize_linear_layers
from content_models.runtime.openvino_backend import has_only_avx2, import_openvino


def _infer_fake_quantize_outputs(inputs: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    """Give `torch.export` the output shapes of the operator that `Int8Linear` calls, for which torch has none."""
    return torch.empty_like(inputs), torch.empty_like(inputs, dtype=torch.bool)


torch.library.register_fake("aten::fake_quantize_per_tensor_affine_cachemask", _infer_fake_quantize_outputs)


def convert_module(
    module: nn.Module, example: Sequence[np.ndarray], ranges: Mapping[str, np.ndarray], *, fixed_row_shape: bool
) -> Any:
    """Return `module` as an `openvino.Model`, with the linear layers that `ranges` names in int8.

    An axis that the export fixed at the example's size is static in the model. Another size then raises an error, where
    the graph's constants could otherwise give a wrong result.
    """
    quantize_linear_layers(module, ranges, Int8Convolution if has_only_avx2() else Int8Linear)
    program = _export_module(module, example, fixed_row_shape)
    model = import_openvino().convert_model(program)
    model.reshape(dict(enumerate(_get_input_shapes(program))))
    _remove_transposes_around_gelu(model)
    return model


def _remove_transposes_around_gelu(model: Any) -> None:
    """Remove each pair of transposes that cancel across a GELU, which OpenVINO then fuses into the convolution."""
    for gelu in model.get_ops():
        if gelu.get_type_name() != "Gelu":
            continue
        transposes = [gelu.input_value(0).get_node(), *(port.get_node() for port in gelu.output(0).get_target_inputs())]
        if all(map(_swaps_last_two_axes, transposes)):
            gelu.input(0).replace_source_output(transposes[0].input_value(0))
            for transpose in transposes[1:]:
                transpose.output(0).replace(gelu.output(0))
    model.validate_nodes_and_infer_types()


def _swaps_last_two_axes(node: Any) -> bool:
    if node.get_type_name() != "Transpose":
        return False
    axis_order = node.input_value(1).get_node()
    return axis_order.get_type_name() == "Constant" and axis_order.get_data().tolist() == [0, 2, 1]


def _export_module(module: nn.Module, example: Sequence[np.ndarray], fixed_row_shape: bool) -> ExportedProgram:
    inputs = tuple(torch.tensor(array) for array in example)
    dynamic_shapes = ShapesCollection()
    for tensor in inputs:
        sizes = tensor.shape[:1] if fixed_row_shape else tensor.shape
        dynamic_shapes[tensor] = {axis: Dim.AUTO for axis, size in enumerate(sizes) if size > 1}
    # Without the decomposition, shape inference unrolls an LSTM and fixes its length. The graph keeps `aten.lstm`.
    with torch.no_grad(), register_lstm_while_loop_decomposition(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The tensor attributes .*_flat_weights")  # nn.LSTM's own cache
        return torch.export.export(module.eval(), inputs, dynamic_shapes=dynamic_shapes)


def _get_input_shapes(program: ExportedProgram) -> list[list[int]]:
    """Return the shape of each input, with -1 for a dynamic axis."""
    nodes = [node for node in program.graph.nodes if node.name in program.graph_signature.user_inputs]
    return [[int(size) if is_concrete_int(size) else -1 for size in node.meta["val"].shape] for node in nodes]
