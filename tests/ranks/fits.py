"""Run under mpiexec -n 4 by test_fits.py: each fit on one rank, and on two, three and four. Results go to a folder."""

import pickle
import sys
import time
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from mpi4py import MPI
from sklearn.base import clone

import deeppre
from deeppre import RBM, SparseAutoencoder, Stack, StackClassifier
from deeppre.data import Dataset, order, scan
from deeppre.errors import HealthWarning, UsageError
from deeppre.inference.forward import ForwardPass
from deeppre.parallel import agreement, session
from deeppre.parallel.ranks import Ranks
from deeppre.training import full_batch

FOLDER, WORLD = Path(sys.argv[1]), MPI.COMM_WORLD
random = np.random.default_rng(0)
y = np.sort(random.integers(3, size=203))  # two batches of 100 and one of 3, or five of 37 and one of 18
X = (random.uniform(0, 9, (3, 11))[y] + random.normal(0, 1, (203, 11))).astype(np.float32)
# Small data then has several windows, several tasks of statistics and several parts for L-BFGS.
order.WINDOW_VALUES, order.BLOCKS_PER_WINDOW, full_batch.PART_ROWS = 11 * 40, 16, 16
scan.BLOCK_VALUES, scan.PIECE_VALUES, scan.MIN_PIECE_ROWS = 11, 11, 2
START_REDUCE_SCATTER = Ranks.start_reduce_scatter
warnings.simplefilter("ignore", HealthWarning)


class File(Dataset):
    def __init__(self):
        super().__init__(X.shape, X.dtype, "the file")
        self.reads = []

    def read_into(self, out, start):
        self.reads.append(len(out))
        out[...] = X[start : start + len(out)]


def options(comm, **others):
    usual = {"engine": "reference", "precision": "float32", "batch_size": 37, "max_steps": 8, "random_state": 1}
    return usual | {"comm": comm} | others


def stack(comm, data=X, **others):
    return Stack([11, 7, 4], **options(comm, **others)).fit(data)


def resumed(comm):
    """Stopped on these ranks, and taken up by two."""
    path, chosen = FOLDER / f"{comm.size}.checkpoint", options(comm, persistent=True, max_steps=14)

    def stop(record):
        if record["step"] > 6:
            raise KeyboardInterrupt

    if comm.size > 1:
        try:
            RBM(7, **chosen, checkpoint=path, checkpoint_seconds=0, callback=stop).fit(X)
        except KeyboardInterrupt:
            chosen |= {"comm": comm.Split(comm.rank // 2), "resume": True, "checkpoint": path}
    steps, model = [], None
    if comm.rank < 2:
        model = RBM(7, **chosen, callback=lambda record: steps.append(record["step"])).fit(X)
        assert steps[0] == (12 if comm.size > 1 else 6)
    return comm.bcast(model and model.set_params(callback=None))


def sharded(comm, model="autoencoder", **others):
    """Its widths leave some ranks a ragged panel of the update, and some none. The last batch has one row."""
    rows = np.tile(X[:151], 3) + np.random.default_rng(1).normal(0, 0.5, (151, 33))
    chosen = options(comm, engine="native", batch_size=75, model=model, **others)
    with patch.object(session, "SHARDED_VALUES", 0), patch.object(Ranks, "start_reduce_scatter", autospec=True) as spy:
        spy.side_effect = START_REDUCE_SCATTER
        fitted = Stack([33, 70], **chosen).partial_fit(rows).partial_fit(rows)
    assert spy.called == (comm.size > 1)
    return fitted


FITS = {
    "sharded autoencoder": sharded,
    "sharded tied momentum": lambda comm: sharded(comm, tied=True, learning_rate=0.01, momentum=0.5),
    "sharded persistent rbm": lambda comm: sharded(comm, "rbm", persistent=True, centered=True, visible="bernoulli"),
    "autoencoders": lambda comm: stack(comm, engine="native"),
    "autoencoders from a file": lambda comm: stack(comm, File(), batch_size=100, learning_rate=0.5, momentum=0.5),
    "unshuffled": lambda comm: stack(comm, File(), shuffle=False, corruption=0.2),
    "fewer rows than ranks": lambda comm: stack(comm, batch_size=2, tied=True),
    "layers that differ": lambda comm: Stack(
        [SparseAutoencoder(7, batch_size=3), RBM(5, shuffle=False), SparseAutoencoder(3, top_k=2)], **options(comm)
    ).fit(X),
    "dictionary": lambda comm: SparseAutoencoder(128, top_k=3, **options(comm, engine="native")).fit(X),
    "rbms": lambda comm: stack(comm, model="rbm", binarize=0.5),
    "persistent chains": lambda comm: stack(comm, model="rbm", persistent=True, centered=True, sparsity_target=0.2),
    "tempering": lambda comm: stack(comm, model="rbm", n_temperatures=3, n_chains=10, visible="bernoulli"),
    "softmax units with weights": lambda comm: RBM(5, visible="softmax", **options(comm, n_chains=9)).fit(
        np.digitize(X, np.quantile(X, [0.4, 0.6], axis=0).mean(1)), sample_weight=y + 1
    ),
    "long chains": lambda comm: RBM(5, gibbs_steps=27, **options(comm, batch_size=29)).fit(X, sample_weight=y + 1),
    "early stopping": lambda comm: stack(comm, early_stopping=True, n_iter_no_change=1, max_steps=15),
    "one rank's callback": lambda comm: stack(comm, callback=lambda _: comm.rank == comm.size - 1),
    "partial_fit": lambda comm: RBM(5, **options(comm)).partial_fit(X).partial_fit(X[:1]).partial_fit(X),
    "fine-tuning": lambda comm: stack(comm).finetune(X),
    "classifier": lambda comm: StackClassifier(stack(comm), dropout=0.2, **options(comm)).fit(File(), y),
    "frozen classifier": lambda comm: StackClassifier(stack(comm), freeze=True, **options(comm)).fit(X, y),
    "lbfgs": lambda comm: stack(comm, optimizer="lbfgs", max_steps=4),
    "float64 cg in parts": lambda comm: stack(comm, optimizer="cg", max_steps=2, memory=6000, precision="float64"),
    "lbfgs classifier": lambda comm: StackClassifier(stack(comm), **options(comm, optimizer="lbfgs")).fit(X, y),
    "backpropagation": lambda comm: deeppre.BackpropClassifier(5, **options(comm, batch_size=None)).fit(X, y),
    "recirculation": lambda comm: deeppre.RecirculationNetwork(4, **options(comm, batch_size=None)).fit(X),
    "resumed": resumed,
}


def outcome(model):
    rows = np.resize(X.T, (model.n_features_in_, len(X))).T
    values = model.predict_proba(X) if hasattr(model, "predict") else model.inverse_transform(model.transform(rows))
    arrays = [array for layer in model._layers() for array in layer.parameters.values()]
    arrays += [a for layer in model._layers() for name, a in layer.variables.items() if name == "weights.first_moment"]
    errors = np.array([record["error"] for record in model.history_])
    return {"arrays": [*arrays, values, errors], "ran": (model.engine_, model.precision_, model.n_steps_)}


def refusal(fit):
    try:
        fit()
    except UsageError as error:
        return str(error)


def all_data_is_large():
    return patch.object(agreement, "MAX_VALUES_HASHED_WHOLE", 0)


def facts(comm):
    file, encoded, fill = File(), [], ForwardPass.on_rows
    ForwardPass.on_rows = lambda self, rows, *more: encoded.append(len(rows)) or fill(self, rows, *more)
    with all_data_is_large():
        model = stack(comm, file, max_steps=6, random_state=None)
    ForwardPass.on_rows = fill
    model.save(FOLDER / f"model{comm.rank}.h5")
    spoiled = X.copy()
    spoiled[-1, 0] = np.nan
    with Ranks(comm).together():
        cpus = deeppre.cpus.available_cpus()
    return {
        "rows read": sum(file.reads),
        "rows encoded": sum(encoded),
        "seed": model.seed_,
        "cpus": cpus,
        "clone has comm": clone(StackClassifier(model, comm=comm)).stack.comm is comm,
        "others have comm": [
            pickle.loads(pickle.dumps(model)).comm,
            deeppre.load(FOLDER / f"model{comm.rank}.h5").comm,
        ],
        "shares": refusal(lambda: stack(comm, X[comm.rank * 50 :][:50])),
        "options": refusal(lambda: stack(comm, batch_size=10 + comm.rank)),
        "nan": refusal(lambda: stack(comm, spoiled)),
        "diverged": refusal(lambda: stack(comm, learning_rate=1e9, weight_decay=1.0)),
    }


def disagreements(comm):
    """What each call says when the last rank has something else than the others. A name starts with a word of that."""
    odd = int(comm.rank == comm.size - 1)
    own_rows, own_labels = X[odd:], np.r_[y[:100], y[100] + odd, y[101:]]

    def changed(rows, row):
        rows = rows.copy()
        rows[row, 3] *= 1 + 0.001 * odd
        return rows

    def fit_as_large(data):
        with all_data_is_large():
            stack(comm, data)

    def fitted_alone(data):
        return stack(None, data).set_params(comm=comm)

    def classifier(stack=None, **others):
        return StackClassifier(stack or Stack([11, 4]), **options(comm, **others))

    def gsn(comm):
        return deeppre.GSNClassifier(6, depth=2, random_state=0, comm=comm)

    def whitened(epsilon):
        images = np.random.default_rng(0).integers(256, size=(4, 20, 20), dtype=np.uint8)
        return deeppre.patches(images, size=3, count=200, whiten=True, epsilon=epsilon, random_state=0)

    calls = {
        "rows: one value": lambda: stack(comm, changed(X, 77)),
        "rows: tiny values": lambda: stack(comm, changed(X * 1e-6, 77)),
        "rows: its share of large data": lambda: fit_as_large(changed(X, -2)),
        "rows: in partial_fit": lambda: RBM(5, **options(comm)).partial_fit(changed(X, 77)),
        "column names: moved": lambda: stack(comm, pd.DataFrame(X, columns=np.roll(list("abcdefghijk"), odd))),
        "whiten: another epsilon": lambda: RBM(4, **options(comm)).fit(whitened(0.1 + odd)),
        "labels: one": lambda: classifier().fit(X, own_labels),
        "labels: other names": lambda: classifier().fit(X, y + odd),
        "labels: in partial_fit": lambda: classifier().fit(X, y).partial_fit(X, own_labels),
        "labels: of backpropagation": lambda: deeppre.BackpropClassifier(5, **options(comm)).fit(X, own_labels),
        "labels: of a gsn": lambda: gsn(comm).fit(X, own_labels),
        "weights: to fine-tune": lambda: fitted_alone(own_rows).finetune(X),
        "weights: to go on from": lambda: fitted_alone(own_rows).partial_fit(X),
        "weights: scaled otherwise": lambda: fitted_alone(X * (1 + odd)).finetune(X),
        "weights: under a classifier": lambda: classifier(stack(None, own_rows)).fit(X, y),
        "weights: frozen": lambda: classifier(stack(None, own_rows), freeze=True).partial_fit(X, y),
        "models: of a gsn": lambda: gsn(None).fit(own_rows, y[odd:]).set_params(comm=comm).partial_fit(X, y),
        "layers: one more": lambda: Stack([11, 7, 4, 2][: 3 + odd], **options(comm)).fit(X),
    }
    rounded_otherwise = SparseAutoencoder(4, **options(comm)).fit(X)
    rounded_otherwise.components_ = rounded_otherwise.components_ * (1 + 1e-6 * odd)
    of_rounding = refusal(lambda: rounded_otherwise.partial_fit(X))
    return {name: refusal(call) for name, call in calls.items()}, of_rounding


def wait_for_all():
    """Without taking a core."""
    request = WORLD.Ibarrier()
    while not request.Test():
        time.sleep(0.01)


results = {}
for sizes in (2, 2, 1, 0), (3, 3, 3, 0), (4, 4, 4, 4):
    comm = WORLD.Split(size := sizes[WORLD.rank])
    for name, fit in FITS.items() if size else ():
        results[name, size] = outcome(fit(comm))
    if size == 2:
        for precision in sorted({"int8", "bfloat16"} & set(deeppre.engines.engine_class("native").precisions())):
            results[precision, size] = outcome(stack(comm, engine="native", precision=precision))
            results[f"sharded {precision}", size] = outcome(sharded(comm, precision=precision))
    wait_for_all()
results["facts"], results["disagreements"] = facts(comm), disagreements(comm)
(FOLDER / f"rank{WORLD.rank}.pickle").write_bytes(pickle.dumps(results))
