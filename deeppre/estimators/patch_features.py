"""From a model of patches to features of whole images."""

import copy
import math
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from deeppre.data import InputSchema, PatchPreparation
from deeppre.data.images import LazyImage
from deeppre.data.patches.cutting import raw_patches
from deeppre.data.patches.evidence import warn_of_scale
from deeppre.data.patches.for_layer import patch_side
from deeppre.data.patches.prepared import PreparedDataset
from deeppre.data.patches.sources import cut_patches, find_pictures, usable_images
from deeppre.data.patches.whole import WholeImages
from deeppre.errors import UsageError
from deeppre.estimators.autoencoder import SparseAutoencoder
from deeppre.estimators.base import Estimator, unfrozen
from deeppre.estimators.encoder import Encoder
from deeppre.estimators.loading import build
from deeppre.inference.forward import ForwardPass
from deeppre.inference.layer import TrainedLayer
from deeppre.inference.pooling import PooledEncoding
from deeppre.models.plain import PlainLayer
from deeppre.models.units import LINEAR, RELU, Unit
from deeppre.options import PRECISIONS, given_options
from deeppre.options.patches import SIDE, PatchOptions, PoolingOptions
from deeppre.options.rules import Rule, declare, number, one_of
from deeppre.seeds import choose_seed
from deeppre.store.model_file import SavedModel
from deeppre.threads import thread_count

DEFAULT_SIDE = 6
MEASURED_PATCHES, CHECKED_WINDOWS = 8192, 128
HANDED_DOWN = ("n_jobs", "memory", "verbose", "comm")


@dataclass(eq=False, repr=False)
class SlidingOptions(PatchOptions, PoolingOptions):
    model: Any = declare(  # noqa: RUF009
        None,
        Rule("a Stack, SparseAutoencoder or RBM", lambda value: isinstance(unfrozen(value), Encoder), object),
        None,
        "The model of patches. A fitted one is used as it is, and any other is trained on patches of the images. "
        "By default SparseAutoencoder().",
    )
    size: int | None = declare(
        None, SIDE, None, "A patch's height and width in pixels. By default a stack's first width decides, or it is 6."
    )
    threshold: float | None = declare(
        None,
        number("that is finite", math.isfinite),
        None,
        "Pool rectified responses in place of the model's own codes: how far each unit's input exceeds its mean by "
        "more than this many standard deviations. From 0.25 to 1 classifies well.",
    )
    precision: str = declare(
        "auto",
        one_of("auto", *PRECISIONS),
        None,
        "The type in which `transform` multiplies. auto is the fastest; averaging removes most of its rounding.",
        lasting="saved",
    )


class PatchFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator, model=SlidingOptions):
    """Slides a model of patches over whole images, and averages its codes over the cells of a grid.

    Images are files or folders, of any sizes, or arrays of (images, height, width) with or without channels last.
    An image's features are those of each cell in turn, line by line. The options from `count` to `squash` are those
    of `deeppre.patches`, and apply only where the model is still to be trained.

    Parameters
    ----------
    {options}

    Attributes
    ----------
    model_ : the fitted model of patches
    precision_ : that in which `transform` multiplies on this machine

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> images = load_digits().images
    >>> PatchFeatures(SparseAutoencoder(32), size=4, count=5000, random_state=0).fit_transform(images).shape
    (1797, 128)
    """

    model_: Encoder
    _made_from: Any  # the option `model` at the last fit
    _responses: dict[str, np.ndarray]

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Train the model on random patches of the images `X`. A fitted model needs them only for a `threshold`."""
        self.check_options()
        model, seed = unfrozen(self.model) or SparseAutoencoder(), choose_seed(self.random_state)
        needs_images = self.threshold is not None or not model._is_fitted
        if X is None and needs_images:
            raise UsageError("Give fit some images. Only a fitted model with no threshold needs none.")
        if model._is_fitted and self.size not in (None, side := _patches_of(model._schema).sample_shape[0]):
            raise UsageError(f"size is {self.size}, but the fitted model's patches have {side}. Leave it out.")
        with ExitStack() as files:
            pictures = list(find_pictures(X, files, are_many=True)) if needs_images else []
            model = copy.copy(model) if model._is_fitted else self._trained(clone(model), pictures, seed)
            _patches_of(model._schema)  # which refuses a model of other data
            self._responses = {} if self.threshold is None else self._measured_responses(model, pictures, seed)
        self.model_, self._made_from = model, self.model
        self._set_schema(model._schema)
        self._mark_fitted()
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The features of each image, shape (images, pool * pool * units)."""
        with ExitStack() as files:
            images = WholeImages(X, files)
            encoding, start = self._pooled_encoding(), 0
            features = np.empty((len(images), encoding.n_outputs), encoding.dtype)
            for block in files.enter_context(closing(self._stream(images))):
                features[start : start + len(block)] = block
                start += len(block)
        return features

    @property
    def precision_(self) -> str:
        return self._pooled_encoding().precision

    def _stream(self, images: WholeImages) -> Generator[np.ndarray, None, None]:
        """The features of consecutive images."""
        encoding = self._pooled_encoding()
        preparation = encoding.preparation
        side, channels = preparation.sample_shape[0], math.prod(preparation.sample_shape[2:])
        remedy = "Give larger images, or a smaller stride or pool."
        images.require_at_least(side + (self.pool - 1) * self.stride, remedy)
        stacks = images.stacks(channels, self._schema.pixel_max, encoding.threads)
        with closing(encoding.stream(self._on_scale(stacks, images.name))) as blocks:
            for block in blocks:
                if not np.isfinite(block).all():
                    raise UsageError(f"{images.name} has pixels too large for this model. Give images like its own.")
                yield block

    def _on_scale(self, stacks: Iterator[np.ndarray], name: str) -> Iterator[np.ndarray]:
        """The same stacks. Fractions in place of whole pixels are refused, and the first one is looked at closely."""
        preparation = _patches_of(self._schema)
        for number_of_stack, stack in enumerate(stacks):
            if preparation.whole_pixels and stack.dtype.kind == "f" and 0 < stack.max() <= 1 and (stack % 1).any():
                raise UsageError(
                    f"The model's images held whole numbers, such as 0 to 255, but {name} holds fractions of 1. "
                    "Give images in the units of training."
                )
            if number_of_stack == 0:
                windows = _some_windows(stack, preparation.sample_shape[0])
                warn_of_scale(windows, preparation, name)
                self._warn_of_scale(preparation.apply(windows), name)
            yield stack

    def _pooled_encoding(self) -> PooledEncoding:
        self.check_options()
        threads = thread_count(self.n_jobs)
        encoding = PooledEncoding(
            self._sliding_layers(), _patches_of(self._schema), self.stride, self.pool, self.precision, threads
        )
        if encoding.precision == "int8" and not encoding.may_round_to_8_bits:
            raise UsageError("int8 needs squashed patches, and sigmoid codes between layers. Use the precision auto.")
        return encoding

    def _trained(self, model: Encoder, pictures: list[LazyImage], seed: int) -> Encoder:
        handed = {name: getattr(self, name) for name in HANDED_DOWN} | {"random_state": seed}
        model._with(**{name: value for name, value in handed.items() if name not in given_options(model)})
        width = model._input_width
        side = self.size or (patch_side(width, 3 if self.color else 1) if width else DEFAULT_SIDE)
        with cut_patches(pictures, side, self, seed, thread_count(self.n_jobs)) as patches:
            return model.fit(patches)

    def _measured_responses(self, model: Encoder, pictures: list[LazyImage], seed: int) -> dict[str, np.ndarray]:
        """The mean and the deviation of each top unit's input, on random patches."""
        preparation, threads = _patches_of(model._schema), thread_count(self.n_jobs)
        shape, white = preparation.sample_shape, model._schema.pixel_max
        raw = raw_patches(usable_images(pictures, shape[0]), shape, MEASURED_PATCHES, white, seed, threads)
        with PreparedDataset(raw, preparation, threads) as patches:
            inputs = ForwardPass.encoding(_with_top(model._layers(), LINEAR), model)(patches)
        return {"mean": inputs.mean(0, dtype=float), "deviation": inputs.std(0, dtype=float)}

    def _sliding_layers(self) -> tuple[TrainedLayer, ...]:
        layers = self._layers()
        if layers[0].threshold is not None:
            raise UsageError("A model with binarize cannot be slid over images. Train one without it.")
        if self.threshold is None:
            return layers
        if not self._responses:
            raise UsageError("A threshold is measured on images. Call fit with some.")
        deviation = np.where(self._responses["deviation"] > 0, self._responses["deviation"], 1)
        return _with_top(layers, RELU, 1 / deviation, -self._responses["mean"] / deviation - self.threshold)

    # Fitted state.

    def _set_schema(self, schema: InputSchema) -> None:
        """It is that of a patch. Images may have any size, so there is no `n_features_in_`."""
        self._schema = schema
        self.model_._set_schema(schema)

    @property
    def _n_features_out(self) -> int:
        return self._pooled_encoding().n_outputs

    def _layers(self) -> tuple[TrainedLayer, ...]:
        is_stale = not self._is_fitted or self._made_from is not self.model
        if is_stale and self.threshold is None and self.model and unfrozen(self.model)._is_fitted:
            self.fit()
        check_is_fitted(self)
        return self.model_._layers()

    def _saved(self) -> SavedModel:
        self._layers()
        inner = self.model_._saved()
        facts = inner.facts | {"model": inner.description}
        return replace(inner, description=self._description(), facts=facts, arrays=self._responses)

    def _exported(self) -> SavedModel:
        saved, shape = self._saved(), _patches_of(self._schema).sample_shape
        pooling = {"size": shape[0], "stride": int(self.stride), "pool": int(self.pool)}
        return replace(saved, layers=self._sliding_layers(), facts=saved.facts | {"pooling": pooling})

    def _restore(self, saved: SavedModel) -> None:
        self.model_ = build(saved.facts["model"])
        self.model_._restore(saved)
        self._responses, self._made_from = saved.arrays, self.model
        self._mark_fitted()

    def _card(self) -> str:
        return self.model_._card()


def _some_windows(stack: np.ndarray, side: int) -> np.ndarray:
    """Flat, from all over (images, height, width, channels)."""
    windows = np.lib.stride_tricks.sliding_window_view(stack, (side, side, stack.shape[3]), (1, 2, 3))
    places = np.random.default_rng(0).integers(windows.shape[:3], size=(CHECKED_WINDOWS, 3))
    return windows[tuple(places.T)].reshape(CHECKED_WINDOWS, -1)


def _with_top(
    layers: tuple[TrainedLayer, ...], units: Unit, factor: Any = 1, offset: Any = 0
) -> tuple[TrainedLayer, ...]:
    """The top layer gives `units(its input * factor + offset)`."""
    *below, top = layers
    encoder, dtype = top.encoder, top.weights.dtype
    variables = {"weights": encoder.weights * factor, "hidden_bias": encoder.bias * factor + offset}
    variables = {name: values.astype(dtype) for name, values in variables.items()}
    centre = np.broadcast_to(encoder.centre, len(encoder.weights))
    return *below, replace(top, model=PlainLayer(units, LINEAR), variables=variables, centre=centre)


def _patches_of(schema: InputSchema) -> PatchPreparation:
    """A model of plain arrays takes its patches as they are."""
    if schema.preparation:
        return schema.preparation
    for channels in (1, 3):
        side = math.isqrt(schema.n_features // channels)
        square = (side, side, 3) if channels == 3 else (side, side)
        is_square = schema.sample_shape in ((schema.n_features,), square, (side, side, channels))
        if side > 1 and math.prod(square) == schema.n_features and is_square:
            return PatchPreparation(square, False, None, whole_pixels=schema.pixel_max is not None)
    raise UsageError(f"This model's samples have the shape {schema.sample_shape}, and so are no square patches.")
