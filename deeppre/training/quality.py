"""How good trained layers are, on rows of the caller's choice."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from deeppre.data import Dataset, Statistics, as_dataset, measure
from deeppre.engines.base import Job, Steps
from deeppre.engines.reference import ReferenceSession
from deeppre.inference.activity import UnitActivity
from deeppre.inference.forward import ForwardPass
from deeppre.inference.layer import TrainedLayer
from deeppre.inference.scores import ReconstructionError, variance_kept
from deeppre.inference.sessions import write_known
from deeppre.inference.sparse_codes import joined
from deeppre.models.layer import HIDDEN, VISIBLE, LayerModel
from deeppre.options import TrainingOptions
from deeppre.plan.graph import variable
from deeppre.plan.precision import with_precision
from deeppre.plan.stages import cut
from deeppre.plan.sums import in_passes
from deeppre.training.pretraining import context_of, layer_settings

LOSS_ROWS = 1024  # at a time
DEAD_RANGE = 1e-3  # a unit is dead if its activation varies by less than this share of the liveliest unit's range


@dataclass(frozen=True)
class Quality:
    cost: float  # the layer's loss, or for an RBM half its squared reconstruction error
    variance_kept: float  # of the stack's input, reconstructed from this layer's codes
    mean_activation: float
    dead_units: int
    active_units: float | None = None  # in a row, of a top-k layer


def dead_units(codes: Statistics) -> int:
    ranges = codes.high - codes.low
    return int((ranges <= DEAD_RANGE * ranges.max()).sum())


def assess(layers: Sequence[TrainedLayer], options: Sequence[TrainingOptions], rows: np.ndarray) -> Iterator[Quality]:
    """The quality of each layer of a pretrained stack, on rows that fit in memory."""
    inputs = data = layers[0].binarized(as_dataset(rows))
    for top, (layer, own) in enumerate(zip(layers, options, strict=True), 1):
        if isinstance(layer.model, LayerModel) and layer.model.has_loss and not _costs_its_error(layer):
            cost = _loss(layer, layer.model.without_noise(), own, inputs)
        else:
            cost = ReconstructionError([layer], own).mean_and_variance(inputs)[0] / 2
        kept = variance_kept(*ReconstructionError(layers[:top], own).mean_and_variance(data))
        encoding = ForwardPass.encoding([layer], own)
        if layer.encoder.top_k:
            sparse = joined(encoding.stream_sparse(inputs))
            inputs, units = as_dataset(sparse), UnitActivity.of([(0, sparse)], encoding.n_outputs, strongest=0)
            yield Quality(cost, kept, float(units.mean_activations.mean()), units.dead_units, units.active_units)
        else:
            inputs = as_dataset(encoding(inputs))
            codes = measure(inputs)
            yield Quality(cost, kept, float(codes.mean.mean()), dead_units(codes))


def _costs_its_error(layer: TrainedLayer) -> bool:
    """Then a wide layer is spared the dense products of its whole loss."""
    has_penalty = layer.settings.get("weight_decay") or layer.settings.get("decoder_decay")
    return bool(layer.encoder.top_k) and layer.settings.get("loss") == "squared" and not has_penalty


def _loss(layer: TrainedLayer, model: LayerModel, options: TrainingOptions, dataset: Dataset) -> float:
    terms = model.step_graph(centred=True, full_batch=True).gradients.loss_terms
    program = {variable(f"loss{n}", term.axes): term for n, term in enumerate(terms)}
    passes = in_passes(with_precision(program, "float32"))
    adding = {f"pass{n}": cut(each) for n, each in enumerate(passes.adding)}
    plans = adding | {"closing": cut(passes.closing)}
    sizes = dict(zip((VISIBLE, HIDDEN), layer.weights.shape, strict=True))
    session = ReferenceSession(Job(plans, dict.fromkeys(plans, LOSS_ROWS), sizes, "float32", 1))
    write_known(session, {"factor": 1.0, "centre": layer.centre, **layer.parameters})

    context = context_of(layer, options)
    steps = Steps(settings={**layer_settings(model.with_defaults(context), context), "all_rows": len(dataset)})
    for plan in adding:
        for first in range(0, len(dataset), LOSS_ROWS):
            session.run(plan, {"data": layer.scaling.apply(dataset.read(first, first + LOSS_ROWS))}, None, steps)
    session.run("closing", {}, np.zeros(1, np.int64), steps)
    return sum(float(session.read(total.attr).sum(dtype=float)) for total in program)
