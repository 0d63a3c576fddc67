"""All that it takes to go on with a run that release 0.1 began, under the defaults to which its state belongs."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from deeppre.data import Dataset, Scaling
from deeppre.data.scaling import Alike, lies_in_unit_interval
from deeppre.inference.layer import TrainedLayer
from deeppre.models.autoencoder import Autoencoder
from deeppre.models.layer import LayerContext, LayerModel
from deeppre.models.raw_input import RawInput
from deeppre.models.rbm import SCIKIT_LEARN_BATCH, BoltzmannMachine
from deeppre.options import TrainingOptions
from deeppre.options.rules import with_defaults
from deeppre.parallel.data import statistics_of
from deeppre.training.pretraining import context_of

VERSION = "0.1.0"
WHITENING_EPSILON = 1e-3
SILENT_TURNS = 200
DATA_CHECKSUM = "the checksum of the data"
BLOCK_VALUES, MAX_BLOCKS = 2**18, 256  # it knew larger data by this many blocks, spread evenly


def model_and_options(model: LayerModel, options: TrainingOptions) -> tuple[LayerModel, TrainingOptions]:
    if isinstance(model, Autoencoder):
        decoder = "sigmoid" if model.decoder == "auto" else model.decoder
        model = replace(model, decoder=decoder, normalize_decoder=False)
    is_rate_given = options.learning_rate is not None
    former: dict[str, object] = {}
    if options.rate_schedule == "auto":
        former["rate_schedule"] = "constant" if is_rate_given or options.optimizer == "sgd" else "inverse"
    if options.optimizer == "auto":
        former["optimizer"] = "sgd" if is_rate_given else "adam"
        if is_rate_given and isinstance(model, BoltzmannMachine):
            former["batch_size"] = options.batch_size or SCIKIT_LEARN_BATCH
    return model, options._changed(**former)


class _Autoencoder(Autoencoder):
    """Its penalties and its rate under sgd made no exception for wide or top-k layers."""

    @property
    def n_active(self) -> int:
        return self.n_components

    def _excess_width(self, context: LayerContext) -> float:
        return 1.0

    def default_weight_decay(self, context: LayerContext) -> float:
        return LayerModel.default_weight_decay(self, context)


def with_penalties(
    model: LayerModel, layer: TrainedLayer, options: TrainingOptions
) -> tuple[TrainedLayer, TrainingOptions]:
    """A checkpoint holds none of the values that were left to their defaults. `layer` is a new one of `model`."""
    if not isinstance(model, Autoencoder):
        return layer, options
    context = context_of(layer, options)
    if model.top_k and not context.optimizer.is_full_batch:
        model = with_defaults(model, revive_after=int(SILENT_TURNS * model.n_components / model.top_k))
    former = _Autoencoder(**vars(model)).with_defaults(context)
    defaults = {"weight_decay": former.default_weight_decay(context)}
    if context.optimizer.name == "sgd":
        defaults["learning_rate"] = former.default_learning_rate(context)
    options = options._changed(**{name: value for name, value in defaults.items() if getattr(options, name) is None})
    return replace(layer, model=Autoencoder(**vars(former))), options


class _Input(RawInput):
    """A checkpoint holds no scaling, and its weights fit only the one that was chosen then."""

    @property
    def _are_probabilities(self) -> bool:
        return lies_in_unit_interval(self.statistics)

    @property
    def are_categories(self) -> bool:
        return False

    def standardized(self, deviation: float = 1.0, alike: Alike = "deviation") -> Scaling:
        return super().standardized(deviation, "deviation")


def layer_input(dataset: Dataset, options: TrainingOptions, depth: int) -> RawInput:
    """It tamed no extreme values, and took patches for any other data: today's penalties would ruin its weights."""
    return _Input(dataset, statistics_of(dataset, options), options.scaling, depth)


def epsilon_of(command: Mapping[str, Any], given: float | None) -> float | None:
    """The whitening of a command with these flags. Only that release's commands lack --epsilon."""
    return WHITENING_EPSILON if command["--whiten"] and "--epsilon" not in command else given


def is_same_default(name: str, was: Any, now: Any) -> bool:
    """Whether an option differs only because its default has been renamed."""
    return name.endswith("decoder") and (was, now) == ("sigmoid", "auto")


def checksums(dataset: Dataset, labels: np.ndarray | None, start: Sequence[TrainedLayer]) -> dict[str, str]:
    """What its checkpoints and models hold in place of hashes, and so all that they can be compared by."""
    marks = [] if labels is None else [labels.astype(str) if labels.dtype == object else labels]
    found = {
        "the checksum of the labels": _checksum(marks),
        "the checksum of the first weights": _checksum(layer.weights for layer in start),
    }
    if dataset.preparation:  # It rounded patches otherwise.
        return found
    n_rows, width = dataset.shape
    height = max(1, BLOCK_VALUES // width)
    starts = np.arange(0, n_rows, height)
    starts = starts[np.linspace(0, len(starts) - 1, min(len(starts), MAX_BLOCKS)).round().astype(int)]
    whole, buffer = np.dtype(f"u{dataset.row_dtype.itemsize}"), dataset.empty_rows(min(height, n_rows))
    blocks = (dataset.read(start, start + height, buffer).view(whole) for start in starts.tolist())
    sums = (block.sum(axis, np.promote_types(whole, np.uint32)) for block in blocks for axis in (0, 1))
    return {DATA_CHECKSUM: _checksum(sums)} | found


def _checksum(arrays: Iterable[np.ndarray]) -> str:
    total = 0
    for values in arrays:
        total = zlib.crc32(np.ascontiguousarray(values).view(np.uint8).data, total)
    return f"{total:08x}"
