"""How good are the defaults? Fits the autoencoder, the RBM and top-k on many data sets, each beside PCA.

FOLDER holds the public files that data/README.md lists; those that it lacks are left out. A layer is a quarter as wide
as its input, and top-k keeps half of its units. Each figure is the variance kept of a held-out fifth of the rows, after
the model's own scaling, with that of PCA in the same scaling in brackets. The defaults were tuned on the first half of
the data sets alone. Last comes anomaly detection, beside PCA and an isolation forest.
"""

import logging
import warnings
from pathlib import Path

import click
import numpy as np
from harness import print_table
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score

import deeppre
from deeppre.data import as_dataset

MAX_ROWS, MAX_WIDTH = 12_500, 128
KDD = {"label": 41, "drop": "last"}
# Each is a loader of scikit-learn's, or a file with the keywords that open it.
TUNED_ON = {
    "iris": datasets.load_iris,
    "breast cancer": datasets.load_breast_cancer,
    "letters": ("uci/letter-recognition.data", {"label": "first", "header": True}),
    "spambase": ("uci/spambase.data", {"label": "last"}),
    "mushrooms": ("uci/agaricus-lepiota.data", {"label": "first", "header": False}),
    "vowel": ("uci/vowel.arff", {"label": "last"}),
    "NSL-KDD": ("kdd/nsl-kdd-train.txt.gz", KDD),
    "digits": datasets.load_digits,
    "MNIST": ("mnist/train-images-idx3-ubyte.gz", {}),
    "ORL faces": ("matlab/ORL.mat", {"key": "X"}),
    "newsgroups": ("matlab/20news_w100.mat", {"key": "documents", "samples": "last"}),
}
HELD_BACK = {
    "wine": datasets.load_wine,
    "diabetes": datasets.load_diabetes,
    "pen digits": ("uci/pendigits.tra", {"label": "last"}),
    "satellite": ("uci/sat.trn", {"label": "last", "header": True}),
    "yeast": ("uci/yeast.data", {"label": "last"}),
    "cars": ("uci/car.data", {"label": "last", "header": False}),
    "heart": ("text/heart_scale", {}),
    "smtp": ("matlab/smtp-v5.mat", {"key": "X"}),
    "optical digits": ("uci/optdigits.tra", {"label": "last"}),
    "USPS": ("hdf5/usps.h5", {"key": "train/data"}),
    "CBCL faces": ("matlab/facesCBCL.mat", {"samples": "last"}),
}
WITH_CLASSES = "iris", "breast cancer", "letters", "spambase", "mushrooms", "vowel", "wine"
WITH_CLASSES += "pen digits", "satellite", "yeast", "cars", "heart", "optical digits"
MODELS = {
    "autoencoder": lambda width: deeppre.SparseAutoencoder(width),
    "RBM": lambda width: deeppre.RBM(width),
    "top-k": lambda width: deeppre.SparseAutoencoder(width, top_k=max(1, width // 2)),
}


def read(source, folder):
    """The training rows and the held-out ones, each with what is known of the file. None if the file is missing."""
    if not callable(source) and not (folder / source[0]).exists():
        return None
    with as_dataset(source().data) if callable(source) else deeppre.open_data(folder / source[0], **source[1]) as data:
        rows = np.asarray(data)[np.random.default_rng(0).permutation(len(data))[:MAX_ROWS]]
        parts = [as_dataset(part.reshape(-1, *data.sample_shape)) for part in np.split(rows, [4 * len(rows) // 5])]
    for part in parts:
        part.metadata = data.metadata
    return parts


def pca_errors(model, train, test):
    """Also the scaled test rows."""
    known, scaled = (model._layers()[0].scaling.apply(np.asarray(part)) for part in (train, test))
    pca = PCA(model.n_components, random_state=0).fit(known)
    return np.square(pca.inverse_transform(pca.transform(scaled)) - scaled).sum(1), scaled


def compare(sources, folder, models):
    for name, source in sources.items():
        if parts := read(source, folder):
            train, test = parts
            width, cells = int(np.clip(train.shape[1] // 4, 2, MAX_WIDTH)), []
            for kind in models:
                model = MODELS[kind](width).set_params(random_state=0).fit(train)
                errors, scaled = pca_errors(model, train, test)
                cells.append(f"{model.score(test):.2f} ({1 - errors.mean() / scaled.var(0).sum():.2f})")
            yield name, f"{len(train)} x {train.shape[1]}", width, *cells


def anomaly_sets(folder):
    """The normal training rows, the test rows, which of those are anomalies, and the layer's width."""
    if (path := folder / "kdd/nsl-kdd-train.txt.gz").exists():
        train = deeppre.open_data(path, **KDD)
        test = deeppre.open_data(path.with_name("nsl-kdd-test.txt.gz"), encoding=train.encoding)
        yield "NSL-KDD", deeppre.data.labelled(train, "normal"), test, test.labels != "normal", 32
    if (path := folder / "matlab/smtp-v5.mat").exists():
        smtp = deeppre.open_data(path, key="X", label="y")
        rows, is_anomaly = np.asarray(smtp), smtp.labels == 1
        is_test = is_anomaly | (np.random.default_rng(0).random(len(rows)) < 0.5)
        yield "smtp", rows[~is_test], rows[is_test], is_anomaly[is_test], 2


def class_tasks(folder):
    """Two tasks from each table with classes: only its commonest class is normal, and then all but one are."""
    for name in WITH_CLASSES:
        if callable(source := (TUNED_ON | HELD_BACK)[name]):
            rows, labels = source(return_X_y=True)
        elif (folder / source[0]).exists():
            with deeppre.open_data(folder / source[0], **source[1]) as data:
                rows, labels = np.asarray(data), data.labels.ravel()
        else:
            continue
        classes, counts = np.unique(labels, return_counts=True)
        classes = classes[np.argsort(-counts, kind="stable")]
        left_out = classes[0] if len(classes) == 2 else classes[:4][-1]
        is_test = np.random.default_rng(0).random(len(rows)) >= 0.6
        for is_normal in labels == classes[0], labels != left_out:
            yield rows[is_normal & ~is_test][:5000], rows[is_test], ~is_normal[is_test], max(2, rows.shape[1] // 4)


def roc_areas(train, test, is_anomaly, width, seed=0):
    model = deeppre.SparseAutoencoder(width, random_state=seed).fit(train)
    forest = IsolationForest(random_state=seed).fit(np.asarray(train))
    scores = model.reconstruction_error(test), pca_errors(model, train, test)[0]
    return [roc_auc_score(is_anomaly, each) for each in (*scores, -forest.score_samples(np.asarray(test)))]


def detect(folder, seeds=3):
    for name, *task, width in anomaly_sets(folder):
        areas = [roc_areas(*task, width, seed) for seed in range(seeds)]
        yield name, width, *(f"{area:.3f}" for area in np.mean(areas, 0))
    areas = [roc_areas(*task) for task in class_tasks(folder)]
    yield f"{len(areas)} tasks made from classes", "a quarter", *(f"{area:.3f}" for area in np.mean(areas, 0))


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--part", "parts", multiple=True, type=click.Choice(["tuned", "held-back", "anomalies"]))
@click.option("--model", "models", multiple=True, type=click.Choice(list(MODELS)), default=list(MODELS))
def main(folder, parts, models):
    logging.getLogger("deeppre").setLevel(logging.ERROR)
    warnings.simplefilter("ignore", deeppre.HealthWarning)
    for part, sources in {"tuned": TUNED_ON, "held-back": HELD_BACK}.items():
        if part in parts or not parts:
            print_table((part, "size", "width", *models), list(compare(sources, folder, models)))
    if "anomalies" in parts or not parts:
        print_table(("ROC area", "width", "autoencoder", "PCA", "isolation forest"), list(detect(folder)))


if __name__ == "__main__":
    main()
