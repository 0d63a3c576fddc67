"""Exported folders, loaded by the real SAELens and sparsify. `make test-exports` runs this; CI has neither library."""

import os

import pytest
import torch
from dictionaries import UNITS, activations, assert_close, dictionary
from sae_lens import SAE

os.environ["SPARSIFY_DISABLE_TRITON"] = "1"  # read on import; its Triton kernels need a GPU
from sparsify import SparseCoder


def in_sae_lens(folder, rows):
    sae = SAE.load_from_disk(folder)
    return sae.encode(rows), sae(rows)


def in_sparsify(folder, rows):
    result = SparseCoder.load_from_disk(folder)(rows)
    return rows.new_zeros(len(rows), UNITS).scatter(1, result.latent_indices, result.latent_acts), result.sae_out


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("options", [{}, {"tied": True}, {"engine": "auto"}], ids=str)
@pytest.mark.parametrize(("layout", "run"), [("sae_lens", in_sae_lens), ("sparsify", in_sparsify)])
def test_the_library_gives_the_same_codes_and_reconstructions(layout, run, options, dtype, tmp_path):
    model, rows = dictionary(**options), activations(seed=1)
    about = model.export(tmp_path / "sae", dtype, layout)
    with torch.no_grad():
        codes, reconstructions = run(tmp_path / "sae", torch.from_numpy(rows.astype(dtype)))
    assert_close(codes.numpy(), model.transform(rows))
    assert_close(reconstructions.numpy(), model.inverse_transform(model.transform(rows)))
    exec(about["torch"], names := {})
    assert names["sae"].W_dec.shape == (UNITS, rows.shape[1])
