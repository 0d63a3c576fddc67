"""`deeppre encode`: stream a file's rows through a model into a .npy file."""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import click

from deeppre.cli import flags
from deeppre.cli.output import choose_output, print_json, remark
from deeppre.engines import choose_engine
from deeppre.errors import UsageError

OTHER_FORMATS = (".arff", ".csv", ".gz", ".h5", ".hdf5", ".json", ".mat", ".npz", ".parquet", ".tsv", ".txt", ".xlsx")


@click.command()
@click.argument("model")
@click.argument("data", nargs=-1, required=True)
@flags.reading
@flags.declared("patch_input", "memory", "engine", "n_jobs")
@click.option("--out", help="The .npy file to write. By default codes.npy, or codes-2.npy if that exists, and so on.")
@flags.force
@flags.as_json
def encode(
    model: str,
    data: tuple[str, ...],
    reading: dict[str, Any],
    out: str | None,
    force: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Write the codes that MODEL gives the rows of DATA, which is read and prepared as in training."""
    import numpy as np

    from deeppre.data import open_data
    from deeppre.estimators.loading import load
    from deeppre.store.atomic import replacing

    if out and Path(out).suffix.lower() in OTHER_FORMATS:
        raise UsageError(f"Codes are written as .npy only, so not to {out}. Give --out a name ending in .npy.")
    path = choose_output(out, "codes.npy", force, [model, *data, *flags.label_files(reading)])
    estimator = load(model).set_params(**options)
    chain = estimator._chain(downwards=False)
    choose_engine(options["engine"], chain.precision)
    with ExitStack() as files:
        source = open_data(data, **reading, width=estimator.n_features_in_, encoding=estimator.encoding_)
        remark(files.enter_context(source).summary())
        dataset = files.enter_context(estimator._checked(source))
        if dataset.preparation != source.preparation:
            remark("These are taken as raw patches, and prepared as in training.")
        estimator._warn_of_other_units(dataset)
        shape = len(dataset), chain.widths[-1]
        with replacing(path) as file, closing(chain.stream(dataset)) as pieces:
            np.lib.format.write_array_header_1_0(
                file, {"descr": chain.dtype.str, "fortran_order": False, "shape": shape}
            )
            for _, _, codes in pieces:
                file.write(codes.data)
    if as_json:
        print_json({"out": str(path), "samples": shape[0], "units": shape[1], "engine": chain.engine_class.name})
    else:
        click.echo(f"Saved {path}: {shape[0]} samples x {shape[1]} units, {chain.dtype}.")
