"""A top-k layer's codes as sparse arrays, and what is measured on them."""

import json
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from click.testing import CliRunner
from dictionaries import QUICK, UNITS, WIDTH, K, activations, assert_close, dictionary
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import deeppre
from deeppre import RBM, SparseAutoencoder, Stack, UsageError
from deeppre.cli import main

X = activations()
SMALL_PIECES = {"memory": "64K"}
MODELS = {
    "linear": lambda: SparseAutoencoder(UNITS, **QUICK),
    "native": lambda: SparseAutoencoder(UNITS, **QUICK | {"engine": "native"}),
    "tied": lambda: SparseAutoencoder(UNITS, tied=True, **QUICK),
    "sigmoid": lambda: SparseAutoencoder(UNITS, **QUICK | {"decoder": "sigmoid"}),
    "float64": lambda: SparseAutoencoder(UNITS, precision="float64", **QUICK),
    "stack": lambda: Stack([None, 48, UNITS], **QUICK),
    "on an RBM": lambda: Stack([RBM(20), SparseAutoencoder(UNITS, top_k=K)], max_steps=5, engine="reference"),
}


def run(line):
    return CliRunner().invoke(main, line.split())


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """model.h5 and x.npy, in the working folder."""
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    (model := dictionary()).save("model.h5")
    return model


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("offset", [0, 1e6])
def test_sparse_codes_are_the_dense_ones_and_decode_alike(make, offset):
    rows = X.astype(float) + offset
    model = make().fit(rows)
    dense = model.transform(rows)
    codes = model.set_params(sparse_output=True, **SMALL_PIECES).transform(rows)
    assert isinstance(codes, scipy.sparse.csr_array) and codes.dtype == dense.dtype
    assert codes.has_canonical_format and codes.nnz == np.count_nonzero(dense)
    assert_close(codes.toarray(), dense, 1e-5)
    wanted = model.inverse_transform(dense)
    for given in codes, codes.tocoo(), scipy.sparse.csc_matrix(codes.astype(float)):
        found = model.inverse_transform(given)
        assert found.dtype == wanted.dtype
        assert_close(found - offset, wanted - offset)


def test_many_rows_are_decoded_alike_on_any_threads():
    model = dictionary(sparse_output=True)
    codes = scipy.sparse.vstack([model.transform(X)] * 100)
    wanted = np.tile(model.inverse_transform(codes[: len(X)]), (100, 1))
    np.testing.assert_array_equal(model.set_params(n_jobs=3).inverse_transform(codes), wanted)


def test_the_option_lasts_and_goes_through_pipelines(tmp_path):
    layer = SparseAutoencoder(UNITS, sparse_output=True, **QUICK)
    for model in layer, Stack([layer]), Stack([None, 32, UNITS], sparse_output=True, **QUICK):
        codes = clone(model).fit_transform(X)
        model.fit(X).save(tmp_path / "model.h5")
        for twin in deeppre.load(tmp_path / "model.h5"), pickle.loads(pickle.dumps(model)):
            assert (twin.transform(X) != codes).nnz == 0
    assert isinstance(model.layers_[0].transform(X), np.ndarray)
    labels = X[:, 0] > np.median(X[:, 0])
    assert make_pipeline(layer, LinearSVC()).fit(X, labels).score(X, labels) > 0.7  # it needs 32-bit indices
    with pytest.raises(ValueError, match="sparse"):
        layer.set_output(transform="pandas").transform(X)


def test_models_without_top_k_are_refused_before_they_train():
    for model in SparseAutoencoder(4), Stack([None, 4]), Stack([SparseAutoencoder(8, top_k=2), RBM(4)]):
        with pytest.raises(UsageError, match=r"sparse_output .* top_k"):
            model.set_params(sparse_output=True, callback=pytest.fail).fit(X)
    dense = dictionary(top_k=None)
    with pytest.raises(UsageError, match="top_k"):
        dense.unit_activity(X)
    with pytest.raises(UsageError, match="top_k"):
        dense.set_params(sparse_output=True).transform(X)


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN at row 7, column 3"), (3e38, "Row 7 .* too large")])
def test_bad_codes_are_refused_by_row(value, message):
    codes = scipy.sparse.lil_array((9, UNITS), dtype=np.float32)
    codes[7, 3:] = value
    with pytest.raises(UsageError, match=message):
        dictionary().inverse_transform(codes)


def test_nothing_of_size_rows_by_units_is_held(tmp_path):
    n_rows, n_units = 20_000, 4096
    rows, options = activations(n_rows), QUICK | {"max_steps": 1, "engine": "native", "n_jobs": 1, "batch_size": 64}
    model = SparseAutoencoder(n_units, sparse_output=True, **options).fit(rows)
    model.transform(rows[:300])  # compiles
    tracemalloc.start()
    try:
        model.inverse_transform(model.transform(rows))
        model.unit_activity(rows)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < n_rows * n_units  # a quarter of the dense codes' bytes


@pytest.mark.parametrize("strongest", [0, 1, 7])
def test_activity_is_that_of_the_dense_codes(strongest):
    model, rows = dictionary(**SMALL_PIECES), np.concatenate([X[:60], X[:60], X[60:70]])  # with ties
    activity, codes = (
        model.unit_activity(rows, strongest),
        model.set_params(sparse_output=True).transform(rows).toarray(),
    )
    order = np.argsort(-codes.T, kind="stable")[:, :strongest]
    largest = np.take_along_axis(codes.T, order, 1)
    np.testing.assert_array_equal(activity.strongest_codes, largest)
    np.testing.assert_array_equal(activity.strongest_rows, np.where(largest > 0, order, -1))
    np.testing.assert_array_equal(activity.firing_rates, (codes > 0).mean(0))
    np.testing.assert_allclose(activity.mean_activations, codes.mean(0, float))
    assert activity.active_units == pytest.approx((codes > 0).sum(1).mean())
    assert 0 < activity.dead_units == (~codes.any(0)).sum() == UNITS - activity.histogram()[0].sum()


def test_encode_writes_what_scipy_loads_and_the_model_decodes(saved):
    result = run("encode model.h5 x.npy --out codes.npz --memory 64K --json")
    codes = scipy.sparse.load_npz("codes.npz")
    assert isinstance(codes, scipy.sparse.csr_array) and codes.indices.dtype == np.int32
    assert json.loads(result.stdout)["nonzero"] == codes.nnz and codes.has_canonical_format
    assert_close(codes.toarray(), saved.transform(X), 1e-5)
    np.testing.assert_array_equal(saved.inverse_transform("codes.npz"), saved.inverse_transform(codes))


def test_only_top_k_codes_are_written_sparse(saved):
    dictionary(top_k=None).save("dense.h5")
    np.save("bad.npy", np.where(np.arange(len(X))[:, None] == 250, np.nan, X))
    for line, message in {
        "encode dense.h5 x.npy": "top_k",
        "score model.h5 x.npy": "ending",
        "encode model.h5 bad.npy --memory 64K": "row 250",
    }.items():
        result = run(f"{line} --out out.npz")
        assert result.exit_code and message in result.output and not Path("out.npz").exists()


def test_evaluate_measures_the_units_on_all_rows(saved):
    codes = saved.transform(X)
    facts = json.loads(run("evaluate model.h5 x.npy --json --strongest 1").stdout)
    assert facts["variance_unexplained"] == pytest.approx(1 - saved.score(X))
    assert facts["pca_components"] == K and facts["pca_variance_kept"] < 0.9
    assert facts["active_units"] == pytest.approx((codes > 0).sum(1).mean())
    assert facts["strongest_rows"] == [[unit.argmax()] if unit.any() else [] for unit in codes.T]
    assert sum(facts["firing_rate_histogram"]["units"]) + facts["dead_units"] == len(facts["firing_rates"]) == UNITS
    text, busiest = run("evaluate model.h5 x.npy --strongest 1").stdout, (codes > 0).sum(0).argmax()
    assert "variance unexplained" in text and len(text.splitlines()) < 40
    assert text.split("strongest rows")[1].split()[:3:2] == [str(busiest), str(codes[:, busiest].argmax())]


def test_the_report_lists_units_with_their_rows_labels_as_text(saved):
    Path("tokens.txt").write_text("".join(f"<i>{row}\n" for row in range(len(X))))
    facts = json.loads(run("report model.h5 x.npy --label tokens.txt --json").stdout)
    page, codes = Path("report.html").read_text(), saved.transform(X)
    assert facts["dead_units"] == (~codes.any(0)).sum() and facts["variance_unexplained"] == 1 - saved.score(X)
    assert any("Firing rates" in title for title in facts["pictures"]) and "<h2>Filters" not in page
    row = codes.max(1).argmax()
    assert f"{row} <b>&lt;i&gt;{row}</b>" in page and "<i>" not in page


def test_the_page_of_a_wide_layer_is_small(tmp_path):
    rows, options = activations(2000), QUICK | {"max_steps": 1, "batch_size": 64, "engine": "native"}
    deeppre.visual.save_report(SparseAutoencoder(8192, **options).fit(rows), tmp_path / "page.html", rows)
    assert (tmp_path / "page.html").stat().st_size < 600_000


def test_pretrain_draws_firing_rates_in_place_of_filters(saved):
    result = run(f"pretrain x.npy --layers {WIDTH},{UNITS} --top-k {K} --steps 5 --engine reference --pictures")
    assert "active units" in result.stdout and "mean activation" not in result.stdout
    assert sorted(path.name for path in Path().glob("*.png")) == ["stack-curves.png", "stack-rates.png"]
