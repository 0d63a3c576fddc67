"""Backpropagation against finite differences of the network's own cost."""

import numpy as np
import pytest

from deeppre.engines.base import Job, Steps
from deeppre.engines.reference import ReferenceSession
from deeppre.models.recipe import Recipe, gradient_plans


@pytest.mark.parametrize(
    "form",
    [
        {"units": ("sigmoid", "linear", "sigmoid", "sigmoid"), "loss": "cross_entropy", "classifies": False},
        {"units": ("relu", "linear"), "loss": "squared", "classifies": False, "top_k": (0,)},
        {"units": ("tanh", "rational", "softmax"), "loss": "cross_entropy", "classifies": True, "drops": True},
        {"units": ("sigmoid", "sigmoid"), "loss": "squared", "classifies": True, "biased": False},
        {"units": ("rational", "linear"), "loss": "squared", "classifies": True, "skips": True},
    ],
)
def test_gradients_match_finite_differences(form):
    recipe, rng = Recipe("network", "lbfgs", True, tuple(form.items())), np.random.default_rng(0)
    sizes = {"units0": 5, "units1": 4, "units2": 3, "units3": 3, "label": 1}
    session = ReferenceSession(Job(gradient_plans(recipe, "float64", False), {"whole": 9}, sizes, "float64", 1))
    values = {name: rng.normal(size=session.shape_of(name)) for name in session.variables}
    values |= {"factor": 1.0, "offset": 0.0} | ({"classes": np.arange(3)} if form["classifies"] else {})
    arrays = {"data": rng.random((9, 5)), "labels": rng.integers(3, size=(9, 1)).astype(float)}

    def cost(**changed):
        for name, value in (values | changed).items():
            session.write(name, value)
        session.run(
            "whole", arrays, None, Steps(settings={"weight_decay": 0.01, "top_k0": 2, "dropout": 0.3, "skip_below": 3})
        )
        return sum(session.read(f"cost{n}").sum() for n in range(len(recipe.lesson.costs)))

    for name in (parameter.attr for parameter in recipe.lesson.gradients):
        step = 1e-6 * rng.normal(size=values[name].shape)
        slope = (cost(**{name: values[name] + step}) - cost(**{name: values[name] - step})) / 2
        cost()
        assert (session.read(f"gradient.{name}") * step).sum() == pytest.approx(slope, rel=1e-5)
