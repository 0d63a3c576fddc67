"""`deeppre encode`: stream a file's rows through a model into a file of their codes."""

from typing import Any

import click

from deeppre.cli import flags
from deeppre.cli.output import print_saved, remark
from deeppre.engines import choose_engine

LARGE_BYTES = 2**30


@click.command()
@flags.applying("codes.npy")
def encode(as_json: bool, **given: Any) -> None:
    """Write the codes that MODEL gives the rows of DATA.

    DATA is read and prepared as in training. A model of patches cuts whole images into a grid of them. A .csv or
    .parquet file starts with the columns of DATA that name its rows. An .npz file holds a top-k layer's codes as
    a sparse array, which scipy.sparse.load_npz reads.
    """
    from deeppre.cli.applying import applied
    from deeppre.store.results import require_ending, write_results
    from deeppre.store.sparse_results import write_sparse

    with applied("codes.npy", "transform", as_json, **given) as (estimator, source, path, facts):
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
                names = [f"code_{unit}" for unit in range(encoding.n_outputs)]
                write_results(path, source, names, (codes for _, _, codes in encoding.stream(dataset)))
    facts |= {"units": shape[1], "engine": encoding.engine_class.name}
    print_saved(path, as_json, facts, f"{shape[0]} samples x {shape[1]} units, {stored}")
