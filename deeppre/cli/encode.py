"""`deeppre encode`: stream a file's rows through a model into a .npy file."""

from contextlib import closing

import click

from deeppre.cli import flags
from deeppre.cli.output import choose_output, print_json, remark
from deeppre.engines import choose_engine


@click.command()
@click.argument("model")
@click.argument("data")
@flags.data_layout
@flags.declared("engine", "n_jobs")
@click.option("--out", help="The .npy file to write. By default codes.npy, or codes-2.npy if that exists, and so on.")
@flags.force
@flags.as_json
def encode(
    model: str,
    data: str,
    key: str | None,
    samples: str | None,
    engine: str,
    n_jobs: int | None,
    out: str | None,
    force: bool,
    as_json: bool,
) -> None:
    """Write the codes that MODEL gives the rows of DATA."""
    import numpy as np

    from deeppre.data import open_data
    from deeppre.estimators.loading import load
    from deeppre.store.atomic import replacing

    path = choose_output(out, "codes.npy", force, [model, data])
    estimator = load(model).set_params(engine=engine, n_jobs=n_jobs)
    chain = estimator._chain(downwards=False)
    choose_engine(engine, chain.precision)
    with open_data(data, key, None, samples) as source, estimator._checked(source) as dataset:
        remark(f"{dataset.name}: {dataset.shape[0]} samples x {dataset.shape[1]} features")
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
