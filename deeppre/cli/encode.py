"""`deeppre encode`: stream a file's rows, or whole images, through a model into a file of their codes."""

from contextlib import ExitStack, closing
from typing import Any

import click
from click.core import ParameterSource

import deeppre
from deeppre.cli import flags
from deeppre.cli.output import command_output, print_saved, remark
from deeppre.engines import choose_engine
from deeppre.errors import UsageError
from deeppre.options import options_of
from deeppre.options.patches import PoolingOptions

OUT = "codes.npy"
LARGE_BYTES = 2**30
POOLING = options_of(PoolingOptions)


@click.command()
@flags.applying(OUT, ".npy, .npz, .csv or .parquet")
@click.option(
    "--layer", type=click.IntRange(1), help="The layer whose codes are written. By default the top hidden one."
)
@flags.declared(of=POOLING)
def encode(as_json: bool, layer: int | None, **given: Any) -> None:
    """Write the codes that MODEL gives the rows of DATA.

    DATA is read and prepared as in training. A model of patches cuts whole images into a grid of them. With --stride or
    --pool it slides over each image instead, and writes one row of pooled codes for it.

    A .csv or .parquet file starts with the columns of DATA that name its rows. An .npz file holds a top-k layer's codes
    as a sparse array, which scipy.sparse.load_npz reads.
    """
    from deeppre.estimators.loading import load

    source_of = click.get_current_context().get_parameter_source
    pooling = {name: given.pop(name) for name in POOLING}
    pooling = {name: value for name, value in pooling.items() if source_of(name) is not ParameterSource.DEFAULT}
    estimator = load(given["model"])
    if isinstance(estimator, deeppre.PatchFeatures):
        if layer:
            raise UsageError(f"{given['model']} pools the codes of its top layer. Leave out --layer.")
        _encode_images(estimator.set_params(**pooling), as_json, **given)
    elif pooling:
        _encode_images(deeppre.PatchFeatures(_up_to(estimator, layer), **pooling), as_json, **given)
    else:
        _encode_rows(_up_to(estimator, layer), as_json, given)


def _up_to(estimator: Any, layer: int | None) -> Any:
    """The model whose top codes are those asked for."""
    is_classifier = hasattr(estimator, "predict")
    depth = len(estimator._layers()) - is_classifier
    if depth < 1 or (layer is None and not is_classifier):
        return estimator
    if layer and layer > depth:
        raise UsageError(f"This model has {depth} hidden layer(s). Give --layer a number from 1 to {depth}.")
    return estimator[: layer or depth] if hasattr(estimator, "__getitem__") else estimator


def _encode_rows(estimator: Any, as_json: bool, given: dict[str, Any]) -> None:
    from deeppre.cli.applying import applied
    from deeppre.store.results import require_ending, write_results
    from deeppre.store.sparse_results import write_sparse

    with applied(OUT, "transform", as_json, **given, estimator=estimator) as (estimator, source, path, facts):
        encoding = estimator._encoding_pass()
        choose_engine(estimator.engine, encoding.precision)
        shape, stored = (len(source), encoding.n_outputs), str(encoding.dtype)
        with estimator._conformed(source) as dataset:
            if require_ending(path, may_be_sparse=True) == ".npz":
                with estimator._sparse_codes(dataset, "An .npz file") as pieces:
                    facts["nonzero"] = write_sparse(path, pieces, shape, encoding.dtype)
                stored += f", sparse, with {facts['nonzero']} values"
            else:
                if estimator._top_k and (size := shape[0] * shape[1] * encoding.dtype.itemsize) > LARGE_BYTES:
                    remark(f"These codes take {size / 1e9:.1f} GB with their zeros. --out codes.npz leaves those out.")
                write_results(path, source, _names(shape[1]), (codes for _, _, codes in encoding.stream(dataset)))
    facts |= {"units": shape[1], "engine": encoding.engine_class.name}
    print_saved(path, as_json, facts, f"{shape[0]} samples x {shape[1]} units, {stored}")


def _encode_images(
    features: Any,
    as_json: bool,
    model: str,
    data: tuple[str, ...],
    reading: dict[str, Any],
    out: str | None,
    force: bool,
    **options: Any,
) -> None:
    from deeppre.data.patches.whole import WholeImages
    from deeppre.store.results import require_ending, write_results

    if options["engine"] not in ("auto", "native"):
        raise UsageError("Pooled codes are computed by the native engine. Leave out --engine.")
    require_ending(out or OUT)
    path = command_output(out, OUT, force, [model, *data])
    encoding = features.set_params(n_jobs=options["n_jobs"])._pooled_encoding()
    with ExitStack() as files:
        images = WholeImages(data, files, reading["key"], reading["samples"])
        write_results(path, images, _names(encoding.n_outputs), files.enter_context(closing(features._stream(images))))
    facts = {"samples": len(images), "units": encoding.n_outputs, "engine": encoding.engine.name}
    in_words = f"{len(images)} images x {encoding.n_outputs} pooled codes, {encoding.dtype}"
    print_saved(path, as_json, facts | {"precision": encoding.precision}, in_words)


def _names(count: int) -> list[str]:
    return [f"code_{unit}" for unit in range(count)]
