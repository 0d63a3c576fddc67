"""Tables that were once misread or refused. Each gives the right values, or a message that names the flag."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import deeppre
from deeppre import open_data
from deeppre.cli import main
from deeppre.errors import UsageError

VALUES = np.random.default_rng(0).random((60, 5)).round(4)


@pytest.fixture
def save(tmp_path):
    def save(content, name="t.csv", **options):
        if isinstance(content, str):
            (tmp_path / name).write_text(content)
        else:
            content.to_csv(tmp_path / name, index=False, **options)
        return tmp_path / name

    return save


def test_21_a_table_without_names_that_may_lack_the_label_or_the_id_is_refused(save):
    frame = pd.DataFrame(VALUES, columns=list("abcde")).assign(label=np.arange(60) % 2)
    frame.insert(0, "id", np.arange(60) * 7)
    encoding = open_data(save(frame)).encoding
    for lacking, option in ("id", {"label": "last"}), ("label", {"drop": "first"}):
        later = save(frame.drop(columns=lacking), header=False)
        with pytest.raises(UsageError, match="--label or --drop"):
            open_data(later, encoding=encoding)
        np.testing.assert_array_equal(open_data(later, encoding=encoding, **option), VALUES)


@pytest.mark.parametrize(
    ("names", "values"),
    [
        ([400, 405, 410], VALUES[:, :3]),
        ([1650.5, 1602.25, 1320.75], VALUES[:, :3]),
        ([7157, 672, 1956], VALUES[:, :3] * 9000),
        ([0, 1, 2, 3, 4, 5, 0], np.c_[VALUES, VALUES[:, :2]] * 10 + 1000),
        ([2000, 2005, 2010, 2015], (VALUES[:, :4] * 5000).round()),
        ([0, 1, 2], (VALUES[:, :3] * 9).round()),
        ([0, 1], VALUES[:, :2]),
    ],
    ids=lambda value: str(value) if isinstance(value, list) else "",
)
def test_23_a_header_of_numbers_is_asked_about_once(save, names, values):
    path = save(pd.DataFrame(values, columns=names))
    with pytest.raises(UsageError, match="--header or --no-header"):
        open_data(path)
    for header, n_rows in (True, 60), (False, 61):
        encoding = open_data(path, header=header).encoding
        later = open_data(path, encoding=type(encoding).from_json(encoding.to_json()))
        assert len(later) == n_rows
        np.testing.assert_array_equal(later.read(n_rows - 60, n_rows), values)


@pytest.mark.parametrize("first", [[0, 0, 0], [-999, -999, -999], [90.5, 20.5, 70.5], [0.1, 0.2, 0.3]])
def test_23_an_unusual_first_row_is_data(save, first):
    assert len(open_data(save(pd.DataFrame([first, *VALUES[:, :3]]), header=False))) == 61


@pytest.mark.parametrize(("name", "start"), [("age", 18), ("age", 0), ("day", 1), (None, 1950)])
def test_24_a_feature_may_count_up(save, name, start):
    frame = pd.DataFrame({name: np.arange(60) + start, "size": VALUES[:, 0]})
    np.testing.assert_array_equal(open_data(save(frame, header=bool(name))), frame)


@pytest.mark.parametrize("separator", [";", "\t"])
def test_26_points_that_may_separate_thousands_are_asked_about_once(save, separator):
    path = save("a;b\n987;1.000\n1.235;1.037\n12.502;1.074\n".replace(";", separator))
    with pytest.raises(UsageError, match=r"'1\.235'.*--decimal"):
        open_data(path)
    row = save(f"a{separator}b\n12.502{separator}1.074\n", "row.csv")
    for mark, expected in (",", [12502, 1074]), (".", [12.502, 1.074]):
        training = open_data(path, decimal=mark)
        assert np.asarray(training)[-1].tolist() == expected
        assert np.asarray(open_data(row, encoding=training.encoding)).tolist() == [expected]
    assert CliRunner().invoke(main, ["inspect", str(path), "--decimal", ","]).exit_code == 0


def test_26_points_that_first_come_late_are_not_read_as_decimals(save):
    with pytest.raises(UsageError, match=r"line 302, column 'a': '1\.235' .*--decimal"):
        open_data(save("a;b\n" + "987;5\n" * 300 + "1.235;7\n"))


@pytest.mark.parametrize(
    "labels",
    [["1.1", "1.10"], ["008", "8"], [1234567890123456789, 1234567890123456788], ["9" * 19, "9" * 18 + "8"], [0.5, 2]],
)
def test_27_labels_stay_apart_and_keep_their_kind(save, labels):
    training = open_data(save(f"size,label\n1.5,{labels[0]}\n2.5,{labels[1]}\n"))
    assert training.labels.tolist() == labels
    later = open_data(save(f"size,label\n2.5,{labels[1]}\n"), encoding=training.encoding)
    assert later.labels.tolist() == labels[1:]


def test_27_categories_stay_apart(save):
    dataset = open_data(save("part,size\n" + "008,1.5\n8,2.5\nx,3.5\nx,4.5\ny,5.5\n"))
    assert dataset.encoding.feature_names == ["part=008", "part=8", "part=x", "part=y", "size"]


@pytest.mark.parametrize(("typed", "labels"), [("a,,?,NA", ["a", None, None, "NA"]), ("1,,NA,2.0", [1, None, None, 2])])
def test_a_blank_label_is_no_class(save, typed, labels):
    dataset = open_data(save("size,label\n" + "".join(f"1.5,{label}\n" for label in typed.split(","))))
    assert dataset.labels.tolist() == labels
    assert "blank in 2 row(s)" in dataset.summary()


@pytest.mark.parametrize("levels", [["patient"], ["patient", "visit"]])
def test_28_the_index_of_a_parquet_file_is_left_out(tmp_path, levels):
    frame = pd.DataFrame(VALUES, columns=list("abcde"))
    frame.assign(**dict.fromkeys(levels, np.arange(60) ** 2)).set_index(levels).to_parquet(tmp_path / "t.parquet")
    np.testing.assert_array_equal(open_data(tmp_path / "t.parquet"), VALUES)
    assert open_data(tmp_path / "t.parquet", keep="patient").shape == (60, 6)


@pytest.mark.parametrize("as_file", [True, False])
def test_29_gaps_get_the_training_median_then_and_later(save, tmp_path, as_file):
    give = save if as_file else lambda frame: frame
    frame = pd.DataFrame(VALUES, columns=list("abcde"), copy=True)
    frame.loc[::3, "a"] = np.nan
    deeppre.Stack([None, 3], random_state=0).fit(give(frame)).save(tmp_path / "model.h5")
    model = deeppre.load(tmp_path / "model.h5")
    later = frame[:4].assign(b=[np.nan, 9, 9, 9])
    filled = later.fillna(frame.median())
    np.testing.assert_array_equal(model.transform(give(later)), model.transform(give(filled)))
    assert "20 missing number(s) are filled with the training median, in column 'a'" in open_data(save(frame)).summary()
    with pytest.raises(UsageError, match="NaN"):
        deeppre.Stack([None, 3]).fit(frame.to_numpy())


def test_29_a_table_that_was_filled_with_other_medians_is_refused(save):
    frame = pd.DataFrame(VALUES, columns=list("abcde"))
    model = deeppre.Stack([None, 3], random_state=0).fit(save(frame))
    assert len(model.transform(open_data(save(frame[:9])))) == 9
    with pytest.raises(UsageError, match="encoding="):
        model.transform(open_data(save(frame[:9].mask(frame[:9] < 0.1))))


def test_29_a_column_that_is_nearly_all_gaps_has_its_exact_median():
    frame = pd.DataFrame(np.random.default_rng(0).random((3000, 1000)))
    frame.iloc[3:, 0] = np.nan
    fills = deeppre.data.as_dataset(frame).encoding.fills
    assert fills[0] == frame[0].median()
    np.testing.assert_allclose(list(fills.values()), frame.median(), atol=0.05)
