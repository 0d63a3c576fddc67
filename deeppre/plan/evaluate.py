"""What each elementwise operation means, in NumPy, and the scalars that the host works out for each step."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from deeppre.plan.graph import Node, walk

SIGMOID_LIMIT = 60.0  # arguments are clipped here, which keeps every later product clear of subnormal numbers


def _sigmoid(x: np.ndarray, out: np.ndarray) -> np.ndarray:
    np.clip(x, -SIGMOID_LIMIT, SIGMOID_LIMIT, out=out)
    np.exp(np.negative(out, out=out), out=out)
    return np.reciprocal(np.add(out, 1, out=out), out=out)


_UFUNCS = "add subtract multiply divide negative absolute minimum maximum less exp log sqrt rint"
OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _UFUNCS.split()},
    "sigmoid": _sigmoid,
    "inverse_sqrt": lambda x, out: np.reciprocal(np.sqrt(x, out=out), out=out),
    "copy": np.positive,
}
_in_order = lru_cache(256)(walk)


def host_scalars(scalars: Sequence[Node], settings: Mapping[str, float | np.ndarray], n_steps: int) -> np.ndarray:
    """A float64 table of steps x scalars. A setting is one number, or one for each step."""
    values: dict[Node, Any] = {}
    for node in _in_order(tuple(scalars)):
        if node.args:
            args = [values[arg] for arg in node.args]
            values[node] = OPERATIONS[node.op](*args, out=np.empty(n_steps))
        else:
            values[node] = settings[node.attr] if node.op == "setting" else node.attr
    table = np.empty((n_steps, len(scalars)))
    for column, node in enumerate(scalars):
        table[:, column] = values[node]
    return table
