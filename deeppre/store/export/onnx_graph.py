"""ONNX: one graph from the user's rows to the codes."""

import json
from typing import Any, BinaryIO

import numpy as np

import deeppre
from deeppre.errors import UsageError
from deeppre.store.export.pipeline import Pipeline, Step, require_room
from deeppre.store.export.windows import Windows

OPSET, IR_VERSION = 17, 8  # those of ONNX 1.12, so that older runtimes read the file too
OPERATORS = {
    "affine": "Gemm",
    "multiply": "Mul",
    "add": "Add",
    "clip": "Clip",
    "floor": "Floor",
    "sigmoid": "Sigmoid",
    "relu": "Relu",
    "tanh": "Tanh",
    "softmax": "Softmax",
}


class Graph:
    """Nodes in the order in which they run. Values are known by their names."""

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype
        self.nodes: list[tuple[str, list[str], list[str], dict[str, Any]]] = []
        self.constants: dict[str, np.ndarray] = {}

    def constant(self, value: Any, dtype: str | None = None) -> str:
        self.constants[name := f"constant{len(self.constants)}"] = np.asarray(value, dtype or self.dtype)
        return name

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator}{len(self.nodes)}"
        self.nodes.append(
            (operator, list(inputs), [name, f"{name}_places"] if operator == "TopK" else [name], attributes)
        )
        return name

    def after(self, x: str, step: Step) -> str:
        operation, arguments = step
        if operation == "remove_mean":
            return self.node("Sub", x, self.node("ReduceMean", x, axes=[1]))
        if operation == "normalize_contrast":
            centred = self.after(x, ("remove_mean", ()))
            variance = self.node("ReduceMean", self.node("Mul", centred, centred), axes=[1])
            return self.node("Div", x, self.node("Sqrt", self.node("Add", variance, self.constant(*arguments))))
        if operation == "rational":  # onnxruntime has Softsign for float32 only
            return self.node("Div", x, self.node("Add", self.node("Abs", x), self.constant(1)))
        if operation == "above":
            return self.node("CastLike", self.node("Greater", x, self.constant(*arguments)), x)
        if operation == "top_k":
            last = self.node("ReduceMin", self.node("TopK", x, self.constant(arguments, "int64")), axes=[1])
            return self.node("Mul", x, self.node("CastLike", self.node("GreaterOrEqual", x, last), x))
        return self.node(OPERATORS[operation], x, *map(self.constant, arguments))


def write_onnx(file: BinaryIO, pipeline: Pipeline) -> dict[str, Any]:
    try:
        from onnx import helper, numpy_helper
    except ImportError as error:
        raise UsageError("Writing ONNX needs the package onnx. Install it: pip install 'deeppre[onnx]'.") from error

    about, graph = pipeline.about, Graph(pipeline.dtype)
    x, (n_inputs, *_, n_outputs) = about["input"], about["widths"]
    shapes: list[list[Any]] = [[n_inputs], [n_outputs]]
    windows = Windows(graph, x, about) if x == "images" else None
    if windows:
        x, channels = windows.rows(n_inputs), [3] if n_inputs > about["size"] ** 2 else []
        shapes = [["height", "width", *channels], [n_outputs * about["pool"] ** 2]]
    for step in pipeline.steps():
        x = graph.after(x, step)
    x = windows.pooled(x, n_outputs) if windows else x
    graph.nodes.append(("Identity", [x], [about["output"]], {}))
    require_room(sum(values.nbytes for values in graph.constants.values()), "An ONNX file")
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(pipeline.dtype))
    body = helper.make_graph(
        [helper.make_node(operator, inputs, outputs, **more) for operator, inputs, outputs, more in graph.nodes],
        about["class"],
        [helper.make_tensor_value_info(about["input"], kind, ["samples", *shapes[0]])],
        [helper.make_tensor_value_info(about["output"], kind, ["samples", *shapes[1]])],
        [numpy_helper.from_array(values, name) for name, values in graph.constants.items()],
    )
    versions = {"opset_imports": [helper.make_opsetid("", OPSET)], "ir_version": IR_VERSION}
    model = helper.make_model(body, producer_name="deeppre", producer_version=deeppre.__version__, **versions)
    helper.set_model_props(model, {"deeppre": json.dumps(about)})
    file.write(model.SerializeToString())
    return {}
