"""Results are written beside the identifiers of their rows, whole or not at all."""

import csv

import numpy as np
import pandas as pd
import pytest

from deeppre.data import as_dataset, open_data
from deeppre.errors import UsageError
from deeppre.store.results import write_results

IDS = ["=1+1", "007", "-5", "@x", " +a", 'a,"b"']
CODES = np.arange(-6, 6, dtype=np.float32).reshape(6, 2) / 4


@pytest.fixture
def dataset(tmp_path):
    frame = pd.DataFrame({"id": IDS, "size": CODES[:, 0], "Score": 1, "=cmd": [[n] for n in range(6)]})
    frame.to_parquet(tmp_path / "in.parquet")
    return open_data(tmp_path / "in.parquet", drop=["Score", "=cmd"])


def in_one_buffer(values, size):
    buffer = np.empty_like(values[:size])
    for start in range(0, len(values), size):
        block = buffer[: len(values) - start]
        block[...] = values[start : start + size]
        yield block


def test_csv_keeps_text_from_becoming_a_formula(tmp_path, dataset):
    write_results(tmp_path / "out.csv", dataset, ["score"], in_one_buffer(CODES[:, 0], 4))
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["id", "Score_2", "'=cmd", "score"]
    assert [row[0] for row in rows] == ["'=1+1", "007", "-5", "'@x", "' +a", 'a,"b"']
    assert [float(row[-1]) for row in rows] == CODES[:, 0].tolist()


def test_parquet_keeps_everything_as_it_is(tmp_path, dataset):
    write_results(tmp_path / "out.PARQUET", dataset, ["a", "a"], in_one_buffer(CODES, 4))
    frame = pd.read_parquet(tmp_path / "out.PARQUET")
    assert frame.columns.tolist() == ["id", "Score", "=cmd", "a", "a_2"]
    assert frame["id"].tolist() == IDS
    np.testing.assert_array_equal(frame[["a", "a_2"]].to_numpy(), CODES, strict=True)


@pytest.mark.parametrize("values", [CODES, CODES[:, 0], np.arange(6), np.array(IDS), np.array(IDS[::-1], object)])
def test_an_array_holds_the_results_alone(tmp_path, dataset, values):
    write_results(tmp_path / "out.npy", dataset, [], in_one_buffer(values, 4))
    assert np.load(tmp_path / "out.npy").tolist() == values.tolist()


@pytest.mark.parametrize("labels", [np.array(["=a", "b"]), np.array(["=a", "b"], object)])
def test_labels_need_no_identifiers(tmp_path, labels):
    write_results(tmp_path / "out.csv", as_dataset(np.eye(2)), ["prediction"], [labels[:1], labels[1:]])
    assert pd.read_csv(tmp_path / "out.csv").to_dict("list") == {"prediction": ["'=a", "b"]}


def test_identifiers_in_batches_of_other_lengths_stay_beside_their_rows(tmp_path):
    frame = pd.DataFrame({"size": np.zeros(1_200_000, np.float32)}, index=np.arange(1_200_000) * 3)
    write_results(tmp_path / "out.parquet", as_dataset(frame), ["n"], in_one_buffer(np.arange(1_200_000), 70_001))
    written = pd.read_parquet(tmp_path / "out.parquet")
    np.testing.assert_array_equal(written, np.arange(1_200_000)[:, None] * [3, 1])


@pytest.mark.parametrize("name", ["out.npy", "out.csv", "out.parquet"])
def test_a_failure_leaves_the_old_file(tmp_path, dataset, name):
    (tmp_path / name).write_text("old")
    with pytest.raises(ValueError, match="4 results for 6 rows"):
        write_results(tmp_path / name, dataset, ["score"], [CODES[:4, 0]])
    assert (tmp_path / name).read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} == {name, "in.parquet"}


@pytest.mark.parametrize("n_rows", [1, 3])
def test_an_input_that_has_changed_is_refused(tmp_path, n_rows):
    (tmp_path / "in.csv").write_text("id,size\n" + "a,1.5\n" * 2)
    dataset = open_data(tmp_path / "in.csv")
    (tmp_path / "in.csv").write_text("id,size\n" + "a,1.5\n" * n_rows)
    with pytest.raises(UsageError, match="was changed"):
        write_results(tmp_path / "out.csv", dataset, ["score"], [np.zeros(2)])


def test_a_set_has_the_identifiers_of_its_first_file(tmp_path):
    (tmp_path / "a.csv").write_text("id,user_id,size\nx,u,1.5\n")
    pd.DataFrame({"size": [2.5], "id": [7]}).to_parquet(tmp_path / "b.parquet")
    write_results(tmp_path / "out.csv", open_data([tmp_path / "a.csv", tmp_path / "b.parquet"]), ["n"], [np.arange(2)])
    assert list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))[1:] == [["x", "u", "0"], ["7", "", "1"]]
    (tmp_path / "a.csv").write_text("id,size\nx,1.5\n")
    with pytest.raises(UsageError, match="different types"):
        write_results(
            tmp_path / "out.csv", open_data([tmp_path / "b.parquet", tmp_path / "a.csv"]), ["n"], [np.ones(2)]
        )


def test_an_unknown_ending_is_refused(tmp_path, dataset):
    with pytest.raises(UsageError, match=r"\.npy, \.csv, \.parquet"):
        write_results(tmp_path / "out.xlsx", dataset, ["score"], [CODES[:, 0]])
