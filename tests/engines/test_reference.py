import numpy as np
import pytest
from engine_jobs import make_rows, peak_bytes_of_a_step, start, train

from deeppre.engines import host
from deeppre.engines.reference import ReferenceSession
from deeppre.models.recipe import LESSONS, Recipe


@pytest.mark.parametrize("model", LESSONS)
def test_a_step_allocates_no_more_for_a_larger_batch_than_its_row_numbers(model):
    recipe = Recipe(model, "adam", True)
    small, large = (peak_bytes_of_a_step(ReferenceSession, recipe, "float32", rows, 128) for rows in (1000, 5000))
    assert large - small < 4000 * 16


@pytest.mark.parametrize("model", LESSONS)
@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_the_size_of_a_piece_changes_no_bit(monkeypatch, model, precision):
    rows, changes = make_rows(90, 19), []
    for piece in (host.PIECE, 100):
        monkeypatch.setattr(host, "PIECE", piece)
        changes.append(train(start(ReferenceSession, Recipe(model, "adam", True), precision, rows, 13, 43), rows))
    np.testing.assert_equal(*changes)
