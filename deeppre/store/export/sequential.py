"""safetensors: the state of a `torch.nn.Sequential`, with the code that builds it. Neither needs torch here."""

import json
from typing import Any, BinaryIO

import numpy as np
from safetensors.numpy import save

from deeppre.store.export.pipeline import Pipeline

MODULES = {
    "sigmoid": "nn.Sigmoid()",
    "relu": "nn.ReLU()",
    "tanh": "nn.Tanh()",
    "rational": "nn.Softsign()",
    "softmax": "nn.Softmax(1)",
    "clip": "nn.Hardtanh({}, {})",
    "remove_mean": "Apply(lambda x: x - x.mean(1, keepdim=True))",
    "normalize_contrast": "Apply(lambda x: x / (x.var(1, correction=0, keepdim=True) + {}).sqrt())",
    "multiply": "Apply(lambda x: x * {})",
    "add": "Apply(lambda x: x + {})",
    "floor": "Apply(lambda x: x.floor())",
    "above": "Apply(lambda x: (x > x.new_tensor({})).to(x.dtype))",
    "top_k": "Apply(lambda x: x * (x >= x.topk({}).values[:, -1:]))",
}
APPLY = """\
class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function

"""


def write_safetensors(file: BinaryIO, pipeline: Pipeline) -> dict[str, Any]:
    tensors: dict[str, np.ndarray] = {}
    modules = []
    for place, (operation, arguments) in enumerate(pipeline.steps()):
        if operation == "affine":
            weights, bias = arguments
            tensors |= {f"{place}.weight": np.ascontiguousarray(weights.T), f"{place}.bias": np.ascontiguousarray(bias)}
            modules.append(f"nn.Linear{weights.shape}")
        else:
            modules.append(MODULES[operation].format(*arguments))
    body = "".join(f"    {module},\n" for module in modules)
    ending = ".double()" if pipeline.dtype == "float64" else ""
    code = f"from torch import nn\n\n{APPLY if 'Apply' in body else ''}model = nn.Sequential(\n{body}){ending}"
    file.write(save(tensors, {"format": "pt", "deeppre": json.dumps(pipeline.about), "torch": code}))
    return {"torch": code}
