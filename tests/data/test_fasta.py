"""Alignments as tools and people save them."""

import gzip

import numpy as np
import pandas as pd
import pytest

from deeppre import RBM, UsageError, open_data, sequence_weights

CLEAN = ">one first\nMKV-LW\n>two\nPEHAYC\n"


def sequences(tmp_path, content, **options):
    (path := tmp_path / "alignment").write_bytes(content if isinstance(content, bytes) else content.encode())
    with open_data(path, **options) as data:
        return ["".join(row) for row in data.encoding.decode(np.asarray(data))], data


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode("utf-16"),
        gzip.compress(CLEAN.encode()),
        CLEAN.lower(),
        "; a comment\n\n>one first\nMKV\n.LW  \n\n>two\nPEH AYC",
        ">one first\nMK..V-LW\n>two\nPEaaHAYC\n",
        "#A3M#\n>one first\nMKV-LW\n>two\nPEaaHAYC\n",
        ">one first\nMKVXLW\n>two\nPEHAYC\n",
        ">one first\nMKV?LW\n>two\nPEHAYC\n",
        ">one first\nMKV~LW\n>two\nPEHAYC\n",
        ">one first\nmkV-LW\n>two\nPEHAyc\n",
        ">ss_pred PSIPRED\nCCHHHC\n>ss_conf\n998876\n>one first\nMKV-LW\n>two\nPEaaHAYC\n",
    ],
)
def test_every_form_gives_the_same_sequences(tmp_path, content):
    found, data = sequences(tmp_path, content)
    assert found == ["MKV-LW", "PEHAYC"] and data.shape == (2, 6 * 21)
    assert next(data.identifiers())["name"].to_pylist() == ["one first", "two"]


def test_later_files_are_read_in_the_first_ones_alphabet(tmp_path):
    found, rna = sequences(tmp_path, ">a\nacgu-n\n>b\nAAGGUU\n")
    assert found == ["ACGU--", "AAGGUU"] and rna.shape == (2, 30) and "read as gaps: N" in rna.notes[0]
    assert sequences(tmp_path, ">a\nTTTACG\n", encoding=rna.encoding)[0] == ["UUUACG"]
    assert sequences(tmp_path, ">a\nACGTAC\n", encoding=sequences(tmp_path, CLEAN)[1].encoding)[1].shape == (1, 126)
    with pytest.raises(UsageError, match="alphabet -ACGU lacks"):
        sequences(tmp_path, CLEAN, encoding=rna.encoding)
    with pytest.raises(UsageError, match="training alignment had 6"):
        sequences(tmp_path, ">a\nACG\n", encoding=rna.encoding)


def test_dots_among_capitals_are_gaps_and_ambiguous_bases_do_not_make_a_protein(tmp_path):
    assert sequences(tmp_path, ">a\nMK.V\n>b\nM.KV\n")[0] == ["MK-V", "M-KV"]
    found, dna = sequences(tmp_path, ">a\nACGTRY\n>b\nACKTAC\n")
    assert found == ["ACGT--", "AC-TAC"] and dna.encoding.alphabet == "-ACGT"


def test_sequences_in_memory_are_read_as_their_file_is(tmp_path):
    given = ["MKVXLW", "PEaaHAYC", "MKV-LC"]
    (path := tmp_path / "a.a3m").write_text("".join(f">s\n{each}\n" for each in given))
    model = RBM(2, max_steps=5, random_state=0).fit(path)
    energies = model.free_energy(path)
    assert np.isfinite(energies).all()
    for form in given, np.array(given), pd.Series(given):
        assert np.array_equal(model.free_energy(form), energies)
        assert np.array_equal(RBM(2, max_steps=5, random_state=0).fit(form).components_, model.components_)
        assert sequence_weights(form, 0.8).tolist() == [0.5, 1, 0.5]
    assert model.free_energy("MKVXLW") == pytest.approx(energies[0])
    with pytest.raises(UsageError, match="has 5 sites"):
        model.free_energy(["MKVLW"])
    for missing in "Test.fasta", ["train", "valid"], ["A.npy", "B.npy"]:
        for method in model.free_energy, RBM(2).fit:
            with pytest.raises(UsageError, match="does not exist"):
                method(missing)


def test_sequences_that_are_not_aligned_are_refused(tmp_path):
    with pytest.raises(UsageError, match="'two' has 4 sites, but the first sequence has 6"):
        sequences(tmp_path, CLEAN[:-3])


def test_a_table_whose_first_name_starts_like_a_record_stays_a_table(tmp_path):
    (path := tmp_path / "t.csv").write_text(">50K,town\nyes,Ely\nno,Rye\nno,Ely\nyes,Rye\n")
    assert open_data(path).encoding.names == (">50K", "town")
