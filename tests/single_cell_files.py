"""Writes cells by genes in the layouts of anndata and of Cell Ranger."""

import gzip

import h5py
import numpy as np
import scipy.io
import scipy.sparse


def names(prefix, count):
    return [f"{prefix}{number}" for number in range(count)]


def write_sparse(group, matrix, **storage):
    for part in "data", "indices", "indptr":
        group.create_dataset(part, data=getattr(matrix, part), **storage)


def write_anndata(path, rows, layout="csr", counts=None, genes=None, **storage):
    """With a UMAP, and cell types of which every third is missing."""
    with h5py.File(path, "w") as file:
        file.attrs["encoding-type"] = "anndata"
        for key, values in {"X": rows, "layers/counts": counts}.items():
            if values is not None and layout == "dense":
                file.create_dataset(key, data=values, **storage)
            elif values is not None:
                write_sparse(file.create_group(key), scipy.sparse.csr_matrix(values).asformat(layout), **storage)
                file[key].attrs.update({"encoding-type": f"{layout}_matrix", "shape": values.shape})
        file["obsm/X_umap"] = np.ones((len(rows), 2))
        file["obs/_index"], file["var/_index"] = names("cell", len(rows)), genes or names("gene", rows.shape[1])
        file["obs/kind/codes"], file["obs/kind/categories"] = np.arange(len(rows)) % 3 - 1, ["B", "T"]
        file["obs/kind"].attrs["encoding-type"] = "categorical"
        for frame in "obs", "var":
            file[frame].attrs.update({"encoding-type": "dataframe", "_index": "_index"})


def write_10x_hdf5(path, rows):
    with h5py.File(path, "w") as file:
        matrix = file.create_group("matrix")
        write_sparse(matrix, scipy.sparse.csc_matrix(rows.T), compression="gzip", shuffle=True)
        matrix["shape"], matrix["barcodes"] = rows.T.shape, np.array(names("cell", len(rows)), "S")
        matrix["features/name"] = np.array(names("gene", rows.shape[1]), "S")


def write_10x_folder(path, rows):
    path.mkdir()
    with gzip.open(path / "matrix.mtx.gz", "wb") as file:
        scipy.io.mmwrite(file, scipy.sparse.coo_matrix(rows.T), symmetry="general")
    features = [f"ENSG{number}\tgene{number}\tGene Expression" for number in range(rows.shape[1])]
    for name, lines in {"barcodes": names("cell", len(rows)), "features": features}.items():
        (path / f"{name}.tsv.gz").write_bytes(gzip.compress("\n".join([*lines, ""]).encode()))
