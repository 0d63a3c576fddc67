"""Backpropagation against finite differences of the network's own cost."""

import numpy as np
import pytest

from deeppre.engines.base import Job, Steps
from deeppre.engines.reference import ReferenceSession
from deeppre.models.network import NetworkModel
from deeppre.models.optimizers import OPTIMIZERS
from deeppre.models.steps import TrainingStep, gradient_plans
from deeppre.models.units import UNITS


@pytest.mark.parametrize(
    "form",
    [
        {"units": ("sigmoid", "linear", "sigmoid", "sigmoid"), "loss_name": "cross_entropy", "classifies": False},
        {"units": ("relu", "linear"), "loss_name": "squared", "classifies": False, "top_k": 0},
        {"units": ("tanh", "rational", "softmax"), "loss_name": "cross_entropy", "classifies": True, "dropout": 0.3},
        {"units": ("sigmoid", "sigmoid"), "loss_name": "squared", "classifies": True, "has_biases": False},
        {"units": ("rational", "linear"), "loss_name": "squared", "classifies": True, "skip_below": 3},
    ],
)
def test_gradients_match_finite_differences(form):
    architecture = tuple((UNITS[name], n == form.get("top_k")) for n, name in enumerate(form["units"]))
    graph = type("Model", (NetworkModel,), form)().step_graph(architecture, form["classifies"], True, False)
    step, rng = TrainingStep.of(graph, OPTIMIZERS["lbfgs"]), np.random.default_rng(0)
    sizes = {"units0": 5, "units1": 4, "units2": 3, "units3": 3, "label": 1}
    session = ReferenceSession(Job(gradient_plans(step, "float64", False), {"whole": 9}, sizes, "float64", 1))
    values = {name: rng.normal(size=session.shape_of(name)) for name in session.variables}
    values |= {"factor": 1.0, "offset": 0.0} | ({"classes": np.arange(3)} if form["classifies"] else {})
    arrays = {"data": rng.random((9, 5)), "labels": rng.integers(3, size=(9, 1)).astype(float)}

    def cost(**changed):
        for name, value in (values | changed).items():
            session.write(name, value)
        session.run(
            "whole", arrays, None, Steps(settings={"weight_decay": 0.01, "top_k0": 2, "dropout": 0.3, "skip_below": 3})
        )
        return sum(session.read(name).sum() for name in step.loss_variables)

    for name in step.parameters:
        nudge = 1e-6 * rng.normal(size=values[name].shape)
        slope = (cost(**{name: values[name] + nudge}) - cost(**{name: values[name] - nudge})) / 2
        cost()
        assert (session.read(f"gradient.{name}") * nudge).sum() == pytest.approx(slope, rel=1e-5)
