"""Apply maths that is written on symbolic arrays, such as a unit's or a constraint's, to NumPy's arrays."""

from collections.abc import Callable

import numpy as np

from deeppre.engines.base import Job, Steps
from deeppre.engines.reference import ReferenceSession
from deeppre.plan.graph import Node, variable
from deeppre.plan.stages import cut


def on_arrays(function: Callable[..., Node], *arrays: np.ndarray) -> np.ndarray:
    """`function(*arrays)` in float64. They are vectors or matrices of one shape, which the result has too."""
    shape = np.atleast_2d(arrays[0]).shape
    axes = ("down" if arrays[0].ndim == 2 else None, "across")
    arguments = {f"argument{n}": values for n, values in enumerate(arrays)}
    plan = cut({variable("result", axes): function(*(variable(name, axes) for name in arguments))})
    session = ReferenceSession(Job({"apply": plan}, {"apply": 1}, {"down": shape[0], "across": shape[1]}, "float64", 1))
    for name in arguments.keys() & session.variables.keys():
        session.write(name, arguments[name])
    session.run("apply", {}, np.zeros(1, np.int64), Steps())
    return session.read("result")
