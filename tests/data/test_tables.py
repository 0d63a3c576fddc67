"""Text tables as people save them: the same numbers as a clean file, or a message."""

import gzip

import duckdb
import numpy as np
import pandas
import pytest

from deeppre.data import open_data, spool
from deeppre.errors import UsageError

VALUES = [[1.5, -2, 30], [4.25, 5, 6], [0.5, 8e-3, 19]]
BODY = "1.5,-2,30\n4.25,5,6\n0.5,8e-3,19\n"
CLEAN = "a,b,c\n" + BODY
LONG = "a,b\n" + "".join(f"{row * 0.37},{row % 7}\n" for row in range(5000))
ARFF = """% about
@RELATION r
@attribute 'the size' REAL
@attribute town {Ely, 'St Ives', York}
@attribute class {2,1}
@data
1.5,'St Ives',1
% aside
2.5, Ely, 2
3.5,?,1
"""


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return open_data(tmp_path / name, **options)

    return read


SPELLINGS = {
    "clean": CLEAN,
    "no header": BODY,
    "no last newline": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "padded": CLEAN.replace(",", " ,  "),
    "spaces": "  " + CLEAN.replace(",", "  \t ").replace("\n", " \n   "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas, no header": BODY.replace(",", ";").replace(".", ","),
    "decimal commas, tabs": BODY.replace(",", "\t").replace(".", ","),
    "decimal commas, spaces": BODY.replace(",", " ").replace(".", ","),
    "decimal commas, quoted": '"1,5",-2,30\n"4,25",5,6\n"0,5","0,008",19\n',
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.split()),
    "mark": BODY.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "latin-1": ("größe,b,c\n" + BODY).encode("latin-1"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "gzip": gzip.compress(CLEAN.encode()),
    "numpy header": "# a b c\n" + BODY,
    "quote in a comment": '# 3,"wide\n' + BODY.replace("19", '"19"'),
    "inches in the header": 'a",b,c"\n' + BODY.replace("19", '"19"'),
    "blank first line": "\n" + BODY,
    "mark and blank first line": ("\r\n" + BODY).encode("utf-8-sig"),
    "header of two lines": '"a\nb",c,d\n' + BODY,
    "comments": "# made today\n" + CLEAN.replace("\n4", "\n# 7,7,7\n4"),
    "title": "Results\nrun 7, 2020\n\n" + CLEAN,
    "padded title": "Results,,\n,,\n" + CLEAN,
    "names of groups": "Sizes,,\n" + CLEAN,
    "dashes for units": "a,b,c\n-,,-\n" + BODY,
    "padded quotes": CLEAN.replace(",30", ', "30"'),
    "title, no header": "Results\n" + BODY,
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n  \n"),
    "empty rows": CLEAN.replace("\n", "\n,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "empty columns at the end": CLEAN.replace("\n", ",,,\n"),
    "excel's separator line": "sep=,\n" + BODY,
    "end of file mark": CLEAN.strip() + "\x1a",
    "trailing separators below": "a,b,c\n" + BODY.replace("\n", ",\n"),
    "pandas index": ",a,b,c\n7,1.5,-2,30\n2,4.25,5,6\n5,0.5,8e-3,19\n",
    "pandas defaults": ",0,1,2\n0,1.5,-2,30\n1,4.25,5,6\n2,0.5,8e-3,19\n",
    "r index": '"a" "b" "c"\n"1" 1.5 -2 30\n"2" 4.25 5 6\n"3" 0.5 8e-3 19\n',
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_numbers(read, spelling):
    assert np.asarray(read(SPELLINGS[spelling])).tolist() == VALUES


FAULTS = {
    "short row": (CLEAN + "1,2\n", "Line 5 .* 2 field"),
    "long row": (CLEAN + "1,2,3,4\n", "Line 5 .* 4 field"),
    "short first row": ("1,2\n" + BODY, "Line 1 .* 2 field"),
    "long first row": ("1,2,3,4\n" + BODY, "Line 1 .* 4 field"),
    "short first row of words": ("x,y\nx,z,u\nv,z,u\nx,y,u\n", "Line 1 .* 2 field"),
    "short header": ("a,b\n" + BODY, "Line 1 .* 2 field"),
    "one column of decimal commas": ("a\n1,5\n2,25\n", "Line 1 .* 1 field"),
    "late value after the last column": ("a,b,\n" + "1.5,2,\n" * 300 + "1.5,2,7\n", "Line 302 .* 3 field"),
    "open quote among words": ("a,b\n" + "1.5,x\n" * 300 + '2,"y\n3,x\n', "Line 302 .* quote"),
    "no line feeds": ("1.5,2\r" * 400_000, "line ends"),
    "late short row": (LONG + "\n7", "Line 5003 "),
    "open quote": ('a,b\n1,"x"\n2,"y\n3,z\n', "Line 3 .* quote"),
    "two stray quotes": (LONG + '1,"2\n3,4\n5,"6\n', "Line 5002 .* quote"),
    "cut gzip": (gzip.compress(LONG.encode())[:-6], "truncated"),
    "zero bytes": (LONG + "\0" * 50, "zero bytes"),
    "blank": (" \n\n", "no rows"),
    "header alone": ("a,b,c\n", "no rows"),
    "stray word": (CLEAN + "1,oops,3\n", "line 5, column 'b': 'oops'"),
    "late word": (LONG + "\n1,oops\n", "line 5003, column 'b': 'oops'"),
    "word in the first row": ("7,oops,3\n" + BODY, "Line 1 .*--header"),
    "second header": (CLEAN + CLEAN, "line 5, column 'a'"),
    "numbered columns": ("0,1,2\n" + BODY, "Line 1 .*--header"),
    "only words": ("a,b\nc,d\ne,f\n", "Line 1 .*--header"),
    "thousands": ("a\tb\n1,234\t2\n5,678\t7\n", "line 2, .* decimals or thousands"),
    "two decimal marks": ("a;b\n1,5;2\n1,25;7\n1.234,5;3\n", "line 4, column 'a'"),
    "prices": ("a,b\n$5,2\n$7,7\n$5,3\n", "line 2, column 'a': .* not a plain number"),
    "too wide": ("7," * 20_000 + "7\n", "20,001 columns"),
    "too many categories": ("a,b\n" + "".join(f"w{n // 3},1.5\n" for n in range(33_000)), "10,000 categories"),
    "cut arff": (ARFF[:40], "@data|attribute"),
    "undeclared value": (ARFF + "1,El,1\n", "line 11, column 'town': 'El'"),
    "sparse arff": (ARFF.partition("1.5")[0] + "{0 1.5}\n", "sparse ARFF"),
    "cut parquet": (b"PAR1\x15\x00" + bytes(40), "truncated"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_faults_are_refused_by_name_and_line(read, fault):
    content, message = FAULTS[fault]
    with pytest.raises(UsageError, match=message) as refusal:
        read(content)
    assert "table.csv" in str(refusal.value)


def test_the_user_settles_the_header(read):
    assert np.asarray(read("0,1,2\n" + BODY, header=True)).tolist() == VALUES
    assert np.asarray(read("0,1,2\n" + BODY, header=False)).tolist() == [[0, 1, 2], *VALUES]


def test_a_long_count_is_a_header_unless_other_rows_count_too(read):
    count = ",".join(map(str, range(1, 13))) + "\n"
    numbered = read(count + "5,1," * 5 + "7,7\n")
    assert len(numbered) == 1
    assert "--no-header" in numbered.notes[0]
    assert len(read(count * 3)) == 3


def test_tables_of_words_keep_their_first_row_only_if_it_is_data(read):
    body = "red,big\nred,small\nblue,big\nblue,small\n"
    expected = [[0, 1, 1, 0], [0, 1, 0, 1], [1, 0, 1, 0], [1, 0, 0, 1]]
    assert np.asarray(read(body)).tolist() == np.asarray(read("hue,size\n" + body + ",\n")).tolist() == expected


def test_numbers_and_words_that_come_late_are_categories_with_a_note(read):
    dataset = read("doors,size\n" + "2,0.5\n" * 300 + "4,1.5\n5more,2.5\n" * 100)
    assert dataset.encoding.feature_names == ["doors=2", "doors=4", "doors=5more", "size"]
    assert np.asarray(dataset).sum(0).tolist() == [300, 100, 100, 550]
    assert "mixes numbers and words" in dataset.notes[0]


def test_what_is_skipped_or_nearly_equal_is_noted(read):
    dataset = read("Towns\ntown,size\nKöln,1.5\n,\nKo\u0308ln,2.5\n# Ely,3\nköln,3.5\n")
    assert np.asarray(dataset).tolist() == [[1, 0, 1.5], [1, 0, 2.5], [0, 1, 3.5]]
    assert all(part in " ".join(dataset.notes) for part in ("title", "without any value", "'Köln' and 'köln'"))


def test_values_that_start_like_comments_are_kept(read):
    dataset = read('hue,size\n#f00,1.5\n"# 2",2.5\n%,3.5\n')
    assert dataset.encoding.feature_names == ["hue=# 2", "hue=#f00", "hue=%", "size"]


@pytest.mark.parametrize("label", ["c", 2, -1, "-1", "last"])
def test_label_and_drop_name_columns(read, label):
    dataset = read(CLEAN, label=label, drop="first")
    assert np.asarray(dataset).tolist() == [[-2], [5], [8e-3]]
    assert dataset.labels.tolist() == [30, 6, 19]
    assert dataset.labels.dtype == np.int64
    with pytest.raises(UsageError, match=r"no column 3\. .*'a', 'b', 'c'"):
        read(CLEAN, label=3)


def test_labels_and_identifiers_are_left_out_with_notes(read):
    rows = "".join(f"{n + 1},{n * 7},name{n},2020-01-{n % 9 + 1:02},{n / 4},{'ab'[n % 2]}\n" for n in range(25))
    dataset = read("n,user_id,who,day,size,Class\n" + rows)
    assert np.asarray(dataset)[:, 0].tolist() == [n / 4 for n in range(25)]
    assert dataset.encoding.feature_names == ["size"]
    assert dataset.labels[:3].tolist() == ["a", "b", "a"]
    assert all(f"'{name}'" in " ".join(dataset.notes) for name in ("n", "user_id", "who", "day", "Class"))


def test_identifiers_and_labels_may_outnumber_the_categories(read):
    dataset = read("who,size,label\n" + "".join(f"p{n},{n / 2},k{n}\n" for n in range(12_000)))
    assert dataset.encoding.feature_names == ["size"]
    assert dataset.labels[-1] == "k11999"


def test_an_unnamed_column_of_classes_is_kept_with_a_note(read):
    dataset = read("".join(f"{n / 3},{n % 3}\n" for n in range(30)))
    assert dataset.shape == (30, 2)
    assert "may be a label: column 1" in dataset.notes[0]


def test_arff_keeps_its_declared_categories(read):
    dataset = read(ARFF)
    assert dataset.encoding.feature_names == ["the size", "town=Ely", "town=St Ives", "town=York"]
    assert np.asarray(dataset).tolist() == [[1.5, 0, 1, 0], [2.5, 1, 0, 0], [3.5, 0, 0, 0]]
    assert dataset.labels.tolist() == [1, 2, 1]


def test_parquet(tmp_path):
    path = tmp_path / "table"
    rows = "(1.5, true, 'b', 7, [1]), (2.5, false, 'a', 8, [2])"
    duckdb.sql(f'FROM (VALUES {rows}) t(size, "on""; --", town, label, list)').write_parquet(str(path))
    with pytest.raises(UsageError, match=r"lists.*'list'"):
        open_data(path)
    dataset = open_data(path, drop="list")
    assert np.asarray(dataset).tolist() == [[1.5, 1, 0, 1], [2.5, 0, 1, 0]]
    assert dataset.labels.tolist() == [7, 8]
    assert open_data(path, encoding=dataset.encoding).shape == (2, 4)


@pytest.mark.parametrize("name", ["t*.csv", "t[1].csv", "it's;.csv.gz", "k=v.parquet"])
def test_a_path_is_only_a_path(read, name):
    read("9,9,9\n", "t1.csv")
    assert np.asarray(read(CLEAN, name)).tolist() == VALUES


def test_tables_of_numbers_are_read_exactly(tmp_path):
    values = np.random.default_rng(0).normal(size=(3000, 2))
    counts = np.arange(3000)[::-1] * 2**24 + 1
    pandas.DataFrame({"a": values[:, 0], "n": counts, "b": values[:, 1]}).to_csv(tmp_path / "t.csv", index=False)
    narrow = values[:, 1].astype(np.float32)
    pandas.DataFrame({"a": values[:, 0], "n": counts, "b": narrow}).to_parquet(tmp_path / "t.parquet")
    np.testing.assert_array_equal(open_data(tmp_path / "t.csv"), np.c_[values[:, 0], counts, values[:, 1]])
    np.testing.assert_array_equal(open_data(tmp_path / "t.parquet", drop="a"), np.c_[counts, narrow])
    np.testing.assert_array_equal(open_data(tmp_path / "t.parquet", label="n").labels, counts)


def test_a_table_of_many_pieces_keeps_its_rows_and_line_numbers(read):
    """It is over 8 MB, with line breaks inside quotes, so it is cut twice between quotes unless that is avoided."""
    remark = "\n".join(["w" * 99] * 10)
    content = "id,a,b,label\n" + "".join(f'"{remark}{n}",{n / 2},{"xyz"[n % 3]},{n}\n' for n in range(9000))
    dataset = read(content)
    expected = np.column_stack([np.arange(9000) / 2, np.eye(3)[np.arange(9000) % 3]])
    np.testing.assert_array_equal(dataset, expected)
    assert dataset.labels.tolist() == list(range(9000))
    assert [text for batch in dataset.identifiers() for text in batch["id"].to_pylist()][-1] == f"{remark}8999"
    with pytest.raises(UsageError, match="line 90002, column 'a': 'oops'"):
        read(content + "r,oops,x,1\n")


def test_a_table_too_large_for_memory_goes_to_a_file(read, monkeypatch):
    monkeypatch.setattr(spool, "MAX_RESIDENT_BYTES", 50_000)
    with read("a,b\n" + "".join(f"{n / 2 if n else ''},{'xyz'[n % 3]}\n" for n in range(7000))) as dataset:
        expected = np.column_stack([[1750, *np.arange(1, 7000) / 2], np.eye(3)[np.arange(7000) % 3]])
        np.testing.assert_array_equal(dataset, expected)
        np.testing.assert_array_equal(dataset.read(2047, 4100), expected[2047:4100])
    with pytest.raises(ValueError, match="closed file"):
        dataset.read(0, 1)


def test_truth_values_are_numbers(read):
    assert np.asarray(read("a,b\nTrue,\nfalse,TRUE\ntrue,False\n")).tolist() == [[1, 0.5], [0, 1], [1, 0]]


def test_a_word_and_gaps_above_other_words_may_be_a_title_or_a_row(read):
    doubtful = "Towns,,\nYork,1.5,2\nEly,2.5,7\n"
    with pytest.raises(UsageError, match=r"Line 1 .* title or a row.*--no-header"):
        read(doubtful)
    assert len(read(doubtful, header=False)) == 3


def test_a_first_row_with_many_gaps_is_data(read):
    assert len(read("Ely,,,yes\nYork,1.5,2,no\nEly,2.5,7,yes\n")) == 3


def test_a_header_of_words_is_found_before_separators_at_the_ends_of_lines(read):
    assert read("hue,size,\n" + "red,big,\nblue,small,\n" * 3).shape == (6, 4)


@pytest.mark.parametrize("field", ['"a ""b"", c"', r'"a \"b\", c"', """'a "b", c'""", ' "a ""b"", c" '])
def test_quotes_inside_quotes(read, field):
    assert read(f"size,kind\n1.5,{field}\n2.5,d\n").encoding.categories == {1: ('a "b", c', "d")}


def test_a_long_stretch_may_have_no_rows(read):
    assert len(read(LONG + f"# {'end ' * 250}\n" * 9000)) == 5000


def test_no_break_spaces_separate_like_others(read):
    dataset = read("a\u00a0b\u00a0\u00a0class\n1.5 2 0\n0.25\u00a07 1\n")
    assert (np.asarray(dataset).tolist(), dataset.labels.tolist()) == ([[1.5, 2], [0.25, 7]], [0, 1])
