"""breadth.py's calls within a running Python. A case takes the inputs, and returns deeppre's call and its peers'.

A peer whose name starts with "floor" does the least that the job needs, and not all of it.
"""

import copy
import os
import pickle
from functools import partial

import h5py
import numpy as np
import patches
import tables
from peers import NumpyOps, numpy_trainer
from sklearn.metrics import pairwise_distances_chunked
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import BernoulliNB
from sklearn.neural_network import BernoulliRBM, MLPClassifier, MLPRegressor
from sklearn.semi_supervised import SelfTrainingClassifier

import deeppre

OPS = NumpyOps()
CHAINS, GIBBS_STEPS = 64, 200


def reader(name, peers):
    def case(given):
        path = given.file(name)
        return {who: partial(read, path) for who, read in {"deeppre": tables.read_ours, **peers}.items()}

    return case


def read_hdf5(path):
    with h5py.File(path) as file:
        return file["x"][...]


def read_mat(path):
    from scipy.io import loadmat

    return np.ascontiguousarray(loadmat(path)["x"])


def read_libsvm(path):
    from sklearn.datasets import load_svmlight_file

    return load_svmlight_file(path)[0].toarray()


def read_images(path):
    from PIL import Image

    return np.stack([np.asarray(Image.open(file)) for file in sorted(path.iterdir())])


def fasta_letters(path):
    return np.frombuffer("".join(path.read_text().split()[1::2]).encode(), np.uint8).reshape(
        path.read_text().count(">"), -1
    )


def read_fasta(path):
    return fasta_letters(path)[:, :, None] == np.frombuffer(b"-ACDEFGHIKLMNPQRSTVWY", np.uint8)


def sequence_weights(given):
    def by_scikit_learn(path):
        letters = fasta_letters(path)
        near = pairwise_distances_chunked(
            letters, metric="hamming", reduce_func=lambda d, _: (d <= 0.2).sum(1), n_jobs=-1
        )
        return 1 / np.concatenate(list(near))

    path = given.file("rows.fasta")
    return {"deeppre": partial(deeppre.sequence_weights, path), "scikit-learn": partial(by_scikit_learn, path)}


TABLE_PEERS = {"DuckDB": tables.read_duckdb, "pyarrow": tables.read_pyarrow}


def cutter(ours, theirs):
    def case(given):
        job = patches.photograph(), given.size.side, given.size.patches
        return {"deeppre": partial(patches.ours, *job, **ours), "scikit-learn": partial(theirs, *job)}

    return case


def whitened(image, size, count):
    rows = np.concatenate(patches.theirs(image, size, count, np.float32)).reshape(count, -1)
    rows -= rows.mean(1, keepdims=True)
    rows -= rows.mean(0)
    values, vectors = np.linalg.eigh(rows.T @ rows / count)
    return rows @ ((vectors / np.sqrt(values + 0.1 * values.mean())) @ vectors.T)


def numpy_fit(given, kind):
    size = given.size
    one_pass = numpy_trainer(kind, given.rows.reshape(-1, size.batch, given.width), size.hidden, "float32")
    return [one_pass() for _ in range(size.epochs)]


def perceptron(given, kind, widths, **options):
    same = {"max_iter": given.size.epochs, "batch_size": given.size.batch, "activation": "logistic"}
    return kind(hidden_layer_sizes=widths, **same | options)


def fit_rbm(given):
    fits = {"deeppre": deeppre.RBM, "scikit-learn": BernoulliRBM}
    fits = {who: partial(kind(given.size.hidden, **given.training).fit, given.rows) for who, kind in fits.items()}
    return fits | {"NumPy": partial(numpy_fit, given, "rbm")}


def fit_autoencoder(given):
    ours = deeppre.SparseAutoencoder(given.size.hidden, **given.training)
    return {"deeppre": partial(ours.fit, given.rows), "NumPy": partial(numpy_fit, given, "sae")}


def grid_search(given):
    grid = {"learning_rate": [0.01, 0.05], "n_components": [given.size.hidden // 2, given.size.hidden]}
    rows = given.rows[:3000]

    def search(kind):
        return GridSearchCV(kind(**given.training), grid, scoring=lambda rbm, X: rbm.transform(X).var(), cv=3).fit(rows)

    return {"deeppre": partial(search, deeppre.RBM), "scikit-learn": partial(search, BernoulliRBM)}


def partial_fit(given):
    kinds, batch = {"deeppre": deeppre.RBM, "scikit-learn": BernoulliRBM}, given.rows[: given.size.batch]
    return {who: partial(kind(given.size.hidden, **given.training).partial_fit, batch) for who, kind in kinds.items()}


def numpy_layers(given, model, *prefixes):
    """The exported layers as a function of rows."""
    arrays = dict(np.load(given.file(f"{model}.npz")))
    names = [(f"{p}weights{n}", f"{p}bias{n}") for p in prefixes for n in range(1, len(arrays["units"]) + 1)]

    def forward(rows):
        for weights, bias in names:
            rows = OPS.activate(rows, arrays[weights], arrays[bias])
        return rows

    return forward


def transform(given, count=None):
    from onnxruntime import InferenceSession, SessionOptions

    rows, options = given.rows[:count], SessionOptions()
    options.intra_op_num_threads = deeppre.cpus.available_cpus()
    session = InferenceSession(given.file("stack.onnx"), options)
    return {
        "deeppre": partial(given.model("stack").transform, rows),
        "NumPy": partial(numpy_layers(given, "stack", ""), rows),
        "onnxruntime": partial(session.run, None, {session.get_inputs()[0].name: rows}),
    }


def inverse_transform(given):
    model, down = given.model("stack"), numpy_layers(given, "stack", "decoder_")
    codes = model.transform(given.rows)
    return {"deeppre": partial(model.inverse_transform, codes), "NumPy": partial(down, codes)}


def reconstruction_error(given):
    rebuild = numpy_layers(given, "stack", "", "decoder_")

    def errors():
        difference = rebuild(given.rows) - given.rows
        return np.einsum("ij,ij->i", difference, difference)

    return {"deeppre": partial(given.model("stack").reconstruction_error, given.rows), "NumPy": errors}


def score(given):
    errors = reconstruction_error(given)["NumPy"]
    return {
        "deeppre": partial(given.model("stack").score, given.rows),
        "NumPy": lambda: 1 - errors().mean() / given.rows.var(0).sum(),
    }


def predict(given):
    forward = numpy_layers(given, "classifier", "")  # a sigmoid has the softmax's largest
    return {
        "deeppre": partial(given.model("classifier").predict, given.rows),
        "NumPy": lambda: forward(given.rows).argmax(1),
    }


def rbm_method(given, name):
    theirs = BernoulliRBM(given.size.hidden, n_iter=1).fit(given.rows[:10])
    models = {"deeppre": given.model("rbm"), "scikit-learn": theirs}
    return {who: partial(getattr(model, name), given.rows) for who, model in models.items()}


def numpy_chains(given):
    up, down = numpy_layers(given, "rbm", ""), numpy_layers(given, "rbm", "decoder_")

    def run():
        rows = given.rows[:CHAINS]
        for _ in range(GIBBS_STEPS):
            rows = OPS.sample(down(OPS.sample(up(rows))))
        return rows

    return run


def sample(given):
    return {"deeppre": partial(given.model("rbm").sample, CHAINS, n_steps=GIBBS_STEPS), "NumPy": numpy_chains(given)}


def anneal(given):
    ours = partial(given.model("rbm").log_partition, "ais", n_chains=CHAINS, n_temperatures=GIBBS_STEPS)
    return {"deeppre": ours, "floor: NumPy's Gibbs steps": numpy_chains(given)}


def rebuilders(given, ours, widths, **options):
    theirs = perceptron(given, MLPRegressor, widths, **options)
    return {"deeppre": partial(ours, given.rows), "scikit-learn": partial(theirs.fit, given.rows, given.rows)}


def finetune(given):
    stack, hidden = given.model("stack"), given.size.hidden
    return rebuilders(given, lambda rows: copy.copy(stack).finetune(rows), (hidden, hidden // 2, hidden))


def lbfgs(given, iterations):
    ours = deeppre.SparseAutoencoder(given.size.hidden, optimizer="lbfgs", n_iter=iterations, random_state=0)
    return rebuilders(given, ours.fit, (given.size.hidden,), solver="lbfgs", max_iter=iterations)


def recirculation(given):
    ours = deeppre.RecirculationNetwork(given.size.hidden, **given.training)
    return rebuilders(given, ours.fit, (given.size.hidden,), solver="sgd")


def classifiers(given, models):
    return {who: partial(model.fit, given.rows, given.labels) for who, model in models.items()}


def stack_classifier(given):
    ours = deeppre.StackClassifier(given.model("stack"), **given.training)
    theirs = perceptron(given, MLPClassifier, (given.size.hidden, given.size.hidden // 2))
    return classifiers(given, {"deeppre": ours, "scikit-learn": theirs})


def few_labels(given):
    labels = np.where(np.arange(given.size.rows) % 10, -1, given.labels)
    ours = deeppre.StackClassifier(given.model("stack"), unlabeled=-1, **given.training)
    theirs = SelfTrainingClassifier(perceptron(given, MLPClassifier, (given.size.hidden, given.size.hidden // 2)))
    return {
        who: partial(model.fit, given.rows, labels) for who, model in {"deeppre": ours, "scikit-learn": theirs}.items()
    }


def backprop(given):
    ours = deeppre.BackpropClassifier(given.size.hidden, **given.training)
    return classifiers(given, {"deeppre": ours, "scikit-learn": perceptron(given, MLPClassifier, (given.size.hidden,))})


def gsn(given):
    floor = BernoulliNB(binarize=0.5)
    return classifiers(given, {"deeppre": deeppre.GSNClassifier(random_state=0), "floor: naive Bayes": floor})


def durably(path, write):
    with open(path, "w+b") as file:
        write(file)
        file.flush()
        os.fsync(file.fileno())


def save(given):
    model, path = given.model("stack"), given.folder / "saved"
    floor = partial(durably, path, partial(pickle.dump, model))
    return {"deeppre": partial(model.save, path), "floor: pickle": floor}


def load(given):
    def every_array(path):
        with h5py.File(path) as file:
            groups = [group for group in file.values() if isinstance(group, h5py.Group)]
            return [array[...] for group in groups for array in group.values()]

    path = given.file("stack.h5")
    return {"deeppre": partial(deeppre.load, path), "h5py": partial(every_array, path)}


def export(given, ending):
    arrays, path = dict(np.load(given.file("stack.npz"))), given.folder / f"exported.{ending}"
    floor = partial(durably, path, partial(np.savez, **arrays))
    return {"deeppre": partial(given.model("stack").export, path, "float32"), "floor: numpy.savez": floor}


def plot_filters(given):
    from deeppre.visual.canvas import png, sheet

    model, side = given.model("rbm"), given.size.side
    across = min(10, int(given.size.hidden**0.5))

    def draw(plot):
        figure, (ax,) = sheet(5, 5)
        plot(ax)
        return png(figure)

    def by_hand(ax):
        tiles = model.components_[: across**2].reshape(across, across, side, side)
        ax.imshow(tiles.swapaxes(1, 2).reshape(across * side, -1), cmap="gray")
        ax.set_title("filters")
        ax.set_axis_off()

    ours = partial(deeppre.visual.plot_filters, model, count=across**2, shape=(side, side))
    return {"deeppre": partial(draw, ours), "floor: one imshow": partial(draw, by_hand)}


CALLS = {
    "read .npy": reader("rows.npy", {"NumPy": np.load}),
    "read .npz": reader("rows.npz", {"NumPy": lambda path: np.load(path)["x"]}),
    "read HDF5": reader("rows.h5", {"h5py": read_hdf5}),
    "read gzipped HDF5": reader("gzip.h5", {"h5py": read_hdf5}),
    "read MATLAB": reader("rows.mat", {"SciPy": read_mat}),
    "read IDX": reader("rows.idx", {"floor: numpy.fromfile": partial(np.fromfile, dtype=np.uint8, offset=12)}),
    "read libsvm": reader("rows.libsvm", {"scikit-learn": read_libsvm}),
    "read CSV": reader("rows.csv", TABLE_PEERS),
    "read Parquet": reader("rows.parquet", TABLE_PEERS),
    "read FASTA": reader("rows.fasta", {"floor: NumPy": read_fasta}),
    "sequence_weights": sequence_weights,
    "read images": reader("images", {"Pillow": read_images}),
    "patches": cutter({}, partial(patches.theirs, dtype=np.float32, prepare=True)),
    "raw patches": cutter({"remove_mean": False, "squash": False}, partial(patches.theirs, dtype=np.float32)),
    "whitened patches": cutter({"whiten": True, "squash": False}, whitened),
    "fit RBM": fit_rbm,
    "fit autoencoder": fit_autoencoder,
    "2 iterations of L-BFGS": partial(lbfgs, iterations=2),
    "20 iterations of L-BFGS": partial(lbfgs, iterations=20),
    "grid search": grid_search,
    "partial_fit of a batch": partial_fit,
    "transform": transform,
    "transform 3 rows": partial(transform, count=3),
    "inverse_transform": inverse_transform,
    "reconstruction_error": reconstruction_error,
    "score": score,
    "score_samples": partial(rbm_method, name="score_samples"),
    "gibbs": partial(rbm_method, name="gibbs"),
    "sample": sample,
    "log_partition": anneal,
    "finetune": finetune,
    "fit StackClassifier": stack_classifier,
    "fit on few labels": few_labels,
    "predict": predict,
    "fit recirculation": recirculation,
    "fit backpropagation": backprop,
    "fit GSN": gsn,
    "save": save,
    "load": load,
    "export ONNX": partial(export, ending="onnx"),
    "export .npz": partial(export, ending="npz"),
    "plot_filters": plot_filters,
}
