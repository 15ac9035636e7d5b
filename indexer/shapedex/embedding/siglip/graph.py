"""A builder for ONNX graphs."""

from typing import Any

import numpy as np
import onnx

from shapedex.arrays import Array

_OPSETS = {"": 18, "com.microsoft": 1}
_IR_VERSION = 9


class GraphBuilder:
    """Calling the builder adds a node. A `str` input names a tensor, and any other input becomes an initializer."""

    def __init__(self) -> None:
        opsets = [onnx.helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()]
        self._model = onnx.ModelProto(ir_version=_IR_VERSION, opset_import=opsets)
        self._graph = self._model.graph
        self._graph.name = "tower"

    def add_input(self, dtype: type, shape: list[int]) -> str:
        """Declare the single input, of shape `(batch, *shape)`, and return its name."""
        element_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._graph.input.append(onnx.helper.make_tensor_value_info("input", element_type, ["batch", *shape]))
        return "input"

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        return self.add_node(1, operator, *inputs, **attributes)[0]

    def add_node(self, output_count: int, operator: str, *inputs: Any, **attributes: Any) -> list[str]:
        """Add `operator`, which may have a domain prefix, and return the names of its `output_count` outputs."""
        input_names = [value if isinstance(value, str) else self._add_constant(np.asarray(value)) for value in inputs]
        outputs = [f"t{len(self._graph.node)}_{index}" for index in range(output_count)]
        domain, _, operator = operator.rpartition(".")
        self._graph.node.append(onnx.helper.make_node(operator, input_names, outputs, domain=domain, **attributes))
        return outputs

    def _add_constant(self, value: Array) -> str:
        name = f"c{len(self._graph.initializer)}"
        tensor = value.astype(np.float32) if value.dtype == np.float64 else value
        self._graph.initializer.append(onnx.numpy_helper.from_array(tensor, name))
        return name

    def serialize(self, output: str) -> bytes:
        """Declare `output` as the graph output and return the serialised model."""
        self._graph.output.append(onnx.helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, None))
        return bytes(self._model.SerializeToString())
