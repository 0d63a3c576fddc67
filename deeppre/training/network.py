"""A network that is trained whole, by backpropagation, as a task."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from deeppre.data import Scaling, Statistics
from deeppre.errors import UsageError
from deeppre.inference.forward import ForwardPass
from deeppre.inference.layer import TrainedLayer
from deeppre.inference.state import TrainingState
from deeppre.models.defaults import FAINTEST, SGD_RATE, total_steps
from deeppre.models.dense import Dense
from deeppre.models.feedforward import architecture_of, layer_axes
from deeppre.models.graph import LABEL
from deeppre.models.network import NetworkFromScratch, NetworkModel
from deeppre.models.optimizers import optimizer_of, uses_adam
from deeppre.models.plain import PlainLayer
from deeppre.models.steps import TrainingStep
from deeppre.models.units import SIGMOID, Categorical
from deeppre.options import TrainingOptions, values_of
from deeppre.training.memory import MemoryNeed, require_room_for
from deeppre.training.outliers import measured
from deeppre.training.task import FitCall, Task, TrainingSet

SAMPLE_ROWS = 1024  # from which the centre and the deviation of each layer's input are taken
INPUT_DEVIATION = 0.3  # Adam trains as if the columns of every layer's input had this deviation, on average


@dataclass(frozen=True, eq=False, kw_only=True)
class NetworkState(TrainingState):
    """Its variables are "weights<n>" and "bias<n>"."""

    first_layers: tuple[Dense, ...]  # as training found them, but centred
    rate_scales: tuple[float, ...]  # that precondition each layer's weights
    scaling: Scaling
    statistics: Statistics  # of the scaled rows

    @property
    def layers(self) -> list[Dense]:
        return [
            replace(layer, weights=self.variables[f"weights{n}"], bias=self.variables.get(f"bias{n}", layer.bias))
            for n, layer in enumerate(self.first_layers)
        ]

    def trained_layers(self) -> tuple[TrainedLayer, ...]:
        """Only the first has a scaling, and statistics."""
        trained = []
        for depth, layer in enumerate(self.layers):
            zeros = np.zeros(len(layer.weights))
            trained.append(
                TrainedLayer(
                    kind="dense",
                    model=PlainLayer(layer.units, SIGMOID, layer.top_k),
                    scaling=Scaling.identity(len(zeros)) if depth else self.scaling,
                    statistics=Statistics(0, zeros, zeros, zeros, zeros) if depth else self.statistics,
                    centre=layer.centre,
                    variables={"weights": layer.weights, "hidden_bias": layer.bias},
                    depth=depth,
                    **{name: getattr(self, name) for name in ("seed", "engine", "precision", "steps", "epochs")},
                )
            )
        return tuple(trained)


def new_network(
    model: NetworkFromScratch, options: TrainingOptions, data: TrainingSet, call: FitCall
) -> tuple[NetworkState, TrainingSet]:
    """Also the data as it is to be trained on."""
    specs = model.layer_specs(data.dataset.shape[1], data.n_classes)
    _require_memory([spec.shape for spec in specs], model, options, data)
    data, raw = measured(data, options, call)
    scaling = model.choose_scaling(raw)
    statistics = raw.statistics.scaled(scaling)
    layers = model.initial_layers(specs, statistics, options, call.seed)
    return _preconditioned(layers, scaling, statistics, model, options, data, call.seed), data


def network_from(
    layers: Sequence[Dense],
    scaling: Scaling,
    model: NetworkModel,
    options: TrainingOptions,
    data: TrainingSet,
    call: FitCall,
    previous: TrainingState | None = None,
    depth: int = 0,
) -> tuple[NetworkState, TrainingSet]:
    """The same for one that starts as `layers`, which take scaled rows, or the codes of `depth` frozen layers.

    `previous` is the training that it continues, if any.
    """
    data, raw = measured(data, options, call, depth)
    statistics = raw.statistics.scaled(scaling)
    if isinstance(previous, NetworkState):
        has_same_layers = len(previous.first_layers) == len(layers)
        if has_same_layers and previous.optimizer == optimizer_of(options).name:
            return replace(previous, statistics=previous.statistics.merge(statistics)), data
    _require_memory([layer.weights.shape for layer in layers], model, options, data)
    network = _preconditioned(layers, scaling, statistics, model, options, data, call.seed)
    if previous is None:
        return network, data
    restarted = replace(previous, variables=network.variables, optimizer=network.optimizer)
    return network.advanced_to(replace(restarted, optimizer_start=previous.steps)), data


def _preconditioned(
    layers: Sequence[Dense],
    scaling: Scaling,
    statistics: Statistics,
    model: NetworkModel,
    options: TrainingOptions,
    data: TrainingSet,
    seed: int,
) -> NetworkState:
    """The same function as `layers`. If the optimizer is preconditioned, each is centred on its input's mean."""
    optimizer, dtype = optimizer_of(options), np.float64 if options.precision == "float64" else np.float32
    layers = [layer.astype(dtype) for layer in layers]
    centres, scales = [np.zeros(len(layer.weights)) for layer in layers], [1.0 for _ in layers]
    if optimizer.preconditioned:
        values: np.ndarray = scaling.apply(data.sample(SAMPLE_ROWS, seed)["data"]).astype(dtype)
        for n, layer in enumerate(layers):
            if model.has_biases:  # a centre needs a bias to make up for it
                centres[n] = values.mean(0, dtype=float)
            if (deviation := math.sqrt(np.mean((values - centres[n]) ** 2))) > FAINTEST:
                scales[n] = INPUT_DEVIATION / deviation
            values = ForwardPass([layer], options).on_rows(values)
    centred = tuple(layer.recentred(centre) for layer, centre in zip(layers, centres, strict=True))
    variables = {f"weights{n}": layer.weights for n, layer in enumerate(centred)}
    if model.has_biases:
        variables |= {f"bias{n}": layer.bias for n, layer in enumerate(centred)}
    return NetworkState(
        variables=variables,
        seed=seed,
        optimizer=optimizer.name,
        first_layers=centred,
        rate_scales=tuple(scales),
        scaling=scaling,
        statistics=statistics,
    )


def network_task(network: NetworkState, model: NetworkModel, options: TrainingOptions, data: TrainingSet) -> Task:
    layers, optimizer, n_rows = network.first_layers, optimizer_of(options), len(data.dataset)
    if model.dropout and optimizer.is_full_batch:
        raise UsageError(f"{optimizer.name} needs a cost without noise. Leave out dropout, or use adam or sgd.")
    if model.loss_name == "cross_entropy" and layers[-1].units.bounds != (0, 1):
        raise UsageError("The cross-entropy loss needs visible units that give 0 to 1. Use the squared loss.")

    if model.loss_name == "squared" and isinstance(layers[-1].units, Categorical):
        raise UsageError("Softmax visible units need the cross-entropy loss. Leave out the loss.")

    scales = model.learning_rate_scales(network.rate_scales, layers, network.statistics, options)
    rate, decay = options.learning_rate, options.weight_decay
    if rate is None:
        rate = model.adam_rate if optimizer.name == "adam" else SGD_RATE
    if decay is None:
        decay = model.default_weight_decay(options, network.statistics.count)
    settings = {"learning_rate": rate, "momentum": options.momentum, "weight_decay": decay}
    settings |= model.settings
    for n, (layer, scale) in enumerate(zip(layers, scales, strict=True)):
        settings |= {f"top_k{n}": layer.top_k, f"lr_scale.weights{n}": scale, f"lr_scale.bias{n}": 1.0}

    classifies = data.labels is not None
    graph = model.step_graph(
        architecture_of(layers),
        classifies,
        centred=any(layer.centre.any() for layer in layers),
        scaled=not optimizer.preconditioned and any(scale != 1 for scale in scales),
    )
    widths = [len(layers[0].weights), *(len(layer.bias) for layer in layers)]
    batch_size = _batch_size(model, options, n_rows)
    return Task(
        title=model.title,
        step=TrainingStep.of(graph, optimizer),
        sizes={**dict(zip(layer_axes(len(layers), not classifies), widths, strict=True)), LABEL: 1},
        start=network,
        scaling=network.scaling,
        statistics=network.statistics,
        constants={"classes": np.arange(widths[-1]), **{f"centre{n}": each.centre for n, each in enumerate(layers)}},
        settings=settings,
        model_options={name: value for name, value in values_of(model).items() if name != "stack"},
        default_schedule="cosine" if uses_adam(options) else "constant",
        batch_size=batch_size,
        n_steps=total_steps(options, math.ceil(n_rows / batch_size), model.min_steps, model.max_epochs),
        target_error=model.target_error,
    )


def _batch_size(model: NetworkModel, options: TrainingOptions, n_rows: int) -> int:
    return min(n_rows, int(options.batch_size or model.default_batch_size(options, n_rows)))


def _require_memory(
    shapes: Sequence[tuple[int, ...]], model: NetworkModel, options: TrainingOptions, data: TrainingSet
) -> None:
    require_room_for([MemoryNeed.of(shapes, _batch_size(model, options, len(data.dataset)), options)])
