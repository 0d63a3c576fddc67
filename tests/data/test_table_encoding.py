"""Later tables and DataFrames become the same features as the first one."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from deeppre.data import TableEncoding, as_dataset, open_data
from deeppre.errors import UsageError

TRAIN = "id,size,town,label\n7,1.5,Ely,a\n9,2.5,York,b\n3,0.5,2,a\n4,0.5,Ely,a\n"
LATER = [[3, 0, 0, 1], [4, 0, 0, 0]]


@pytest.fixture
def encoding(tmp_path):
    (tmp_path / "train").write_text(TRAIN)
    made = open_data(tmp_path / "train").encoding
    stored = TableEncoding.from_json(json.loads(json.dumps(made.to_json())))
    assert stored == made
    assert (stored.feature_names, stored.label, stored.dropped) == (
        ["size", "town=2", "town=Ely", "town=York"],
        3,
        (0,),
    )
    return stored


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ("id,size,town,label\n1,3,York,b\n2,4,Rye,a\n", ["b", "a"]),
        ("label,town,extra,size\nb,York,x,3\na,Rye,,4\n", ["b", "a"]),
        ("Town,SIZE\nYork,3\nRye,4\n", None),
        ("town,size\nYork,3\nRye,4\n", None),
        ("1,3,York,b\n2,4,Rye,a\n", ["b", "a"]),
        ("3,York\n4,Rye\n", None),
    ],
)
def test_later_tables_are_encoded_alike(tmp_path, encoding, content, labels):
    (tmp_path / "later").write_text(content)
    later = open_data(tmp_path / "later", encoding=encoding)
    assert np.asarray(later).tolist() == LATER
    assert (later.labels if labels is None else later.labels.tolist()) == labels
    assert "'Rye'" in later.notes[-1]
    assert later.encoding == encoding


@pytest.mark.parametrize(
    ("content", "message"),
    [("size,city\n1,Ely\n", "lacks .* 'town'"), ("1,2,3,4,5\n", "5 columns"), ("size,town\nbig,Ely\n", "line 2")],
)
def test_tables_that_do_not_fit_are_refused(tmp_path, encoding, content, message):
    (tmp_path / "later").write_text(content)
    with pytest.raises(UsageError, match=message):
        open_data(tmp_path / "later", encoding=encoding)


def test_frames_follow_the_rules_of_files(tmp_path, encoding):
    frame = as_dataset(pd.read_csv(tmp_path / "train"))
    assert frame.encoding == encoding
    np.testing.assert_array_equal(np.asarray(frame), np.asarray(open_data(tmp_path / "train")))
    assert np.asarray(as_dataset(pd.DataFrame({"town": ["York", None], "size": [3, 4]}), encoding)).tolist() == LATER
    assert np.asarray(as_dataset(pd.DataFrame({"town": [2], "size": [3]}), encoding)).tolist() == [[3, 1, 0, 0]]


def test_a_categorical_column_keeps_its_categories():
    frame = pd.DataFrame({"grade": pd.Categorical([3, 1], [3, 2, 1]), "size": pd.Series([0.1, "2"], dtype=object)})
    assert np.asarray(as_dataset(frame)).tolist() == [[1, 0, 0, 0.1], [0, 0, 1, 2]]


def test_a_frame_of_numbers_keeps_every_column_and_is_not_copied():
    values = np.arange(90, dtype=np.float32).reshape(30, 3)
    frame = pd.DataFrame(values, columns=["id", "size", "label"], copy=False)
    dataset = as_dataset(frame)
    assert np.shares_memory(dataset.read(0, 30), values)
    assert dataset.shape == (30, 3)
    assert "'id', 'label'" in dataset.notes[0]
    np.testing.assert_array_equal(np.asarray(as_dataset(frame.iloc[:, ::-1], dataset.encoding)), values)


def test_a_damaged_record_is_refused(encoding):
    with pytest.raises(ValueError, match="does not have"):
        TableEncoding.from_json(encoding.to_json() | {"features": [9]})


def written(path, lines):
    path.write_text("\n".join(lines) + "\n")
    return path


def test_columns_that_look_like_a_label_or_an_identifier_can_be_kept(tmp_path):
    path = written(tmp_path / "t.csv", ["n,index,size,target", *(f"{n},{n * n},{n / 7},{n % 2}" for n in range(30))])
    assert open_data(path, drop=None).encoding.feature_names == ["size"]
    kept = open_data(path, keep=["n", "index", "last"], drop=np.int64(2))
    assert (kept.encoding.feature_names, kept.labels, kept.notes) == (["n", "index", "target"], None, [])
    with pytest.raises(UsageError, match="Choose one"):
        open_data(path, keep="target", label="last")


@pytest.mark.parametrize(("classes", "rows_each"), [(2, 5000), (40, 10)])
def test_a_label_is_pointed_out_in_a_table_sorted_by_it(tmp_path, classes, rows_each):
    path = written(tmp_path / "t.csv", [f"{n / 7},{n // rows_each}" for n in range(classes * rows_each)])
    assert "may be a label: column 1" in open_data(path).summary()


def test_a_set_has_the_categories_of_all_its_files(tmp_path):
    rows = {"a": ["0.5,Rye,0", "1.5,Rye,1"], "b": ["2.5,Ely,0", "3.5,Rye,1"], "c": ["4.5,Wye,0"]}
    paths = [written(tmp_path / f"{name}.csv", ["size,town,label", *lines]) for name, lines in rows.items()]
    whole = open_data(written(tmp_path / "whole.csv", ["size,town,label", *rows["a"], *rows["b"], *rows["c"]]))
    with open_data(paths) as parts:
        assert (parts.encoding.feature_names, parts.notes) == (whole.encoding.feature_names, whole.notes)
        np.testing.assert_array_equal(parts, whole)
        np.testing.assert_array_equal(parts.labels, whole.labels)
    assert open_data(paths, encoding=open_data(paths[0]).encoding).shape == (5, 2)


@pytest.mark.parametrize(
    ("lacking", "header", "named"),
    [
        (0, False, "column 0: 'Ely' stands where a number is expected"),
        (1, False, "column 1: '3' stands where training had words"),
        (3, False, "column 3: 'a' stands where a number is expected"),
        (1, True, r"lacks or repeats 1 column\(s\) used in training, such as 'town'"),
    ],
)
def test_a_missing_column_is_named(tmp_path, lacking, header, named):
    rows = [["size", "town", "age", "mass", "class"], *([f"{n}.5", "Ely", "3", "0.25", "ab"[n % 2]] for n in range(6))]

    def table(rows, without):
        (tmp_path / "t.csv").write_text("".join(",".join(row[:without] + row[without + 1 :]) + "\n" for row in rows))
        return tmp_path / "t.csv"

    encoding = open_data(table(rows, 5)).encoding
    assert open_data(table(rows[not header :], 4), encoding=encoding).shape == (6, 4)  # the label may be missing
    with pytest.raises(UsageError, match=named):
        open_data(table(rows[not header :], lacking), encoding=encoding)


def test_a_record_without_medians_is_written_back_whole_and_refuses_gaps(tmp_path):
    record = {"width": 2, "names": ["a", "b"], "features": [0, 1], "categories": {"1": ["1", "?", "x"]}, "label": None}
    encoding = TableEncoding.from_json(record)
    assert encoding.to_json() == record
    later = open_data(written(tmp_path / "t.csv", ["a,b", "2,?", "3,1.0"]), encoding=encoding)
    assert np.asarray(later).tolist() == [[2, 0, 1, 0], [3, 1, 0, 0]]
    with pytest.raises(UsageError, match=r"Column 'a' .* 1 missing .* train it again"):
        open_data(written(tmp_path / "t.csv", ["a,b", ",x"]), encoding=encoding)


def random_frame(random, n_rows):
    frame = pd.DataFrame(
        {
            "id": [f"r{n}" for n in range(n_rows)],
            "size": random.uniform(1, 900, n_rows).round(3),
            "count": random.integers(0, 4, n_rows).astype(float),
            "town": random.choice(["Ely", "St Ives", "a, b", "7"], n_rows),
            "open": random.random(n_rows) < 0.5,
            "label": random.choice(["1.1", "1.10", "008"], n_rows),
        }
    )
    for name in "size", "count", "town":
        frame[name] = frame[name].mask(random.random(n_rows) < 0.2)
    return frame


def in_every_format(frame, folder):
    frame.to_csv(folder / "t.csv", index=False)
    frame.to_csv(folder / "bare.tsv", sep="\t", index=False, header=False, na_rep="NA")
    frame.iloc[:, ::-1].to_csv(folder / "german.csv", sep=";", decimal=",")
    frame.to_parquet(folder / "t.parquet")
    kinds = ["string", "real", "real", "{Ely,'St Ives','a, b',7}", "{False,True}", "string"]
    attributes = "".join(f"@attribute {name} {kind}\n" for name, kind in zip(frame, kinds, strict=True))
    body = frame.to_csv(index=False, header=False, na_rep="?", quotechar="'")
    (folder / "t.arff").write_text(f"@relation r\n{attributes}@data\n{body}")
    return [frame, *(folder / name for name in ("t.csv", "bare.tsv", "german.csv", "t.parquet", "t.arff"))]


@pytest.mark.parametrize("trained_on", [0, 1, 4, 5], ids=["frame", "csv", "parquet", "arff"])
def test_a_row_gives_the_same_result_alone_among_others_and_in_any_format(tmp_path, trained_on):
    random = np.random.default_rng(trained_on)
    training = as_dataset(in_every_format(random_frame(random, 40), tmp_path)[trained_on])
    encoding = TableEncoding.from_json(json.loads(json.dumps(training.encoding.to_json())))
    frame = random_frame(random, 12)
    expected = np.asarray(as_dataset(frame, encoding))
    for rows in slice(None), *(slice(row, row + 1) for row in range(4)):
        for table in in_every_format(frame[rows], tmp_path):
            dataset = as_dataset(table, encoding)
            np.testing.assert_array_equal(dataset, expected[rows])
            assert dataset.labels.tolist() == frame["label"][rows].tolist()


def identifiers(dataset):
    return pa.Table.from_batches(list(dataset.identifiers())).to_pydict()


def test_identifiers_come_as_typed(tmp_path):
    lines = [",id,size,note,label", "0,007,1.5,NA,a", ",,,,", "1,1.10,2.5,,b"]
    dataset = open_data(written(tmp_path / "t.csv", lines), drop="note")
    assert identifiers(dataset) == {"index": ["0", "1"], "id": ["007", "1.10"], "note": ["NA", ""]}
    assert open_data(written(tmp_path / "t.csv", ["a,label", "1.5,x"])).identifiers is None


@pytest.mark.parametrize("index", [pd.Index(["p", "q"], name="who"), pd.RangeIndex(5, 9, 2, name="n"), [9, 2**62 + 1]])
def test_an_index_is_an_identifier(tmp_path, index):
    frame = pd.DataFrame({"size": [1.5, 2.5]}, index=index)
    frame.to_parquet(tmp_path / "t.parquet")
    for dataset in as_dataset(frame), open_data(tmp_path / "t.parquet"):
        assert dataset.shape == (2, 1)
        assert identifiers(dataset) == {frame.index.name or "index": list(index)}
    assert as_dataset(frame.reset_index(drop=True)).identifiers is None
