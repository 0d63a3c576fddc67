"""Pass rows through trained layers to their scores, (rows, 1)."""

import functools
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from deeppre.data import Dataset, Scaling, Statistics, as_dataset, measure
from deeppre.data.categories import are_one_hot
from deeppre.inference.forward import ForwardPass
from deeppre.inference.layer import TrainedLayer
from deeppre.inference.unrolled import unrolled
from deeppre.models.dense import Dense
from deeppre.models.scores import error_plan, free_energy_plan, pseudo_likelihood_plan, sparse_error_plan
from deeppre.models.units import Categorical
from deeppre.options import TrainingOptions
from deeppre.plan.stages import Plan

ALWAYS = 0.99  # of the training rows had a category, or else to have none is nothing new


class ReconstructionError(ForwardPass):
    """The squared error of each scaled row; or `per_feature`, (rows, features)."""

    def __init__(self, layers: Sequence[TrainedLayer], options: TrainingOptions, per_feature: bool = False) -> None:
        super().__init__(unrolled(layers), options, layers[0].scaling, trained=layers)
        self.per_feature = per_feature
        self.n_outputs = self.widths[0] if per_feature else 1

    def mean_and_variance(self, dataset: Dataset) -> tuple[float, float]:
        """The rows' mean squared error, and their own total variance after scaling, from one pass."""
        total, parts = 0.0, []
        with closing(self.stream(dataset)) as pieces:
            for _, rows, errors in pieces:
                total += errors.sum(dtype=float)
                parts.append(measure(as_dataset(rows), self.threads))
        statistics = functools.reduce(Statistics.merge, parts).scaled(self.input_scaling)
        return float(total) / len(dataset), float(statistics.variance.sum())

    def _plan(self) -> Plan:
        if self.engine_class.is_sparse:
            return sparse_error_plan(self.architecture, self._nominating, self.per_feature)
        return error_plan(self.architecture, self.precision, self.per_feature)


class AnomalyScore(ReconstructionError):
    """A category that no training row had costs extra, since its zeros or its constant feature hardly count.

    That is the squared distance between two of its column's categories: the error of a model that guesses wrongly.
    """

    def __init__(
        self, layers: Sequence[TrainedLayer], options: TrainingOptions, per_feature: bool, one_hot: Sequence[slice]
    ) -> None:
        super().__init__(layers, options, per_feature)
        means = self.input_scaling.invert(layers[0].statistics.mean)
        self.one_hot = [group for group in one_hot if means[group].sum() > ALWAYS]
        self.is_seen = self.input_scaling.invert(layers[0].statistics.high) > 0.5

    def on_rows(self, rows: np.ndarray, out: np.ndarray | None = None, seed: int = 0) -> np.ndarray:
        errors = super().on_rows(rows, out, seed)
        for group in self.one_hot:
            is_unseen = ~rows[:, group][:, self.is_seen[group]].any(1)
            cost = 2 * np.mean(self.input_scaling.factor[group][self.is_seen[group]] ** 2)
            if self.per_feature:
                errors[is_unseen, group] += cost / (group.stop - group.start)
            else:
                errors[is_unseen] += cost
        return errors


def variance_kept(squared_error: float, variance: float) -> float:
    """Rows that do not vary have nothing to keep, and give 0."""
    return float(1 - squared_error / variance) if variance else 0.0


class FreeEnergy(ForwardPass):
    """Of the visible states of the RBM whose conditionals are `up` and `down`."""

    def __init__(self, up: Dense, down: Dense, options: TrainingOptions, scaling: Scaling | None = None) -> None:
        super().__init__([up], options, scaling)
        self.up, self.down, self.n_outputs = up, down, 1

    def on_rows(self, rows: np.ndarray, out: np.ndarray | None = None, seed: int = 0) -> np.ndarray:
        energies = super().on_rows(rows, out, seed)
        if isinstance(self.down.units, Categorical):  # a row that the units cannot hold has no probability
            energies[~are_one_hot(rows, self.down.units.n_states)] += np.inf
        return energies

    def _plan(self) -> Plan:
        return free_energy_plan(self.down.units, self.up.units, self.precision)

    def _variables(self) -> dict[str, np.ndarray | float]:
        return super()._variables() | {"visible_bias": self.down.bias}


def free_energy_of_hidden(layer: TrainedLayer, weights: np.ndarray, options: TrainingOptions) -> FreeEnergy:
    """That of the same RBM upside down, with these weights."""
    return FreeEnergy(replace(layer.decoder, weights=weights.T), layer.encoder.recentred(0), options)


class PseudoLikelihood(FreeEnergy):
    def __init__(self, layer: TrainedLayer, options: TrainingOptions) -> None:
        super().__init__(layer.encoder, layer.decoder, options, layer.scaling)
        random, width = np.random.default_rng(layer.seed), self.widths[0]
        self.settings |= {"width": width, "shift": random.random()}
        self.projection = random.uniform(-1, 1, width)

    def _plan(self) -> Plan:
        return pseudo_likelihood_plan(self.up.units, self.precision)

    def _variables(self) -> dict[str, np.ndarray | float]:
        return super()._variables() | {"projection": self.projection, "columns": np.arange(self.widths[0])}
