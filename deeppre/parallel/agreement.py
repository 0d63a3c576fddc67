"""Whether the ranks were given the same things. Otherwise they would train one wrong model, and nothing would tell."""

from collections.abc import Sequence

import numpy as np

from deeppre.data import Dataset
from deeppre.data.hashing import hash_arrays, hash_rows, hash_schema
from deeppre.errors import UsageError
from deeppre.parallel.ranks import Ranks
from deeppre.parts import Part

MAX_VALUES_HASHED_WHOLE = 2**28  # about a second's reading
ROUNDING = 1e-4  # of an array's largest value
ALL_OF_IT = "Give every rank all of the data, the same to the bit: each reads its own share."


def require_same_data(dataset: Dataset, ranks: Ranks, threads: int) -> None:
    """Of large data each rank hashes only its share and the next, so that the work still shrinks with more ranks."""
    ranks.require_same({"data of shape": dataset.shape}, ALL_OF_IT)
    is_large = len(dataset) * dataset.shape[1] > MAX_VALUES_HASHED_WHOLE
    shares = [ranks.rank, (ranks.rank + 1) % ranks.size] if is_large else range(ranks.size)
    found = ranks.on_each(lambda: {share: hash_rows(dataset, threads, Part(share, ranks.size)) for share in shares})
    for rank, hashes in enumerate(found):
        for owner, value in hashes.items():
            if value != found[owner][owner]:
                raise UsageError(f"Ranks {owner} and {rank} have different rows in {dataset.name}. {ALL_OF_IT}")
    if not ranks.all_have(hash_schema(dataset)):
        raise UsageError(f"The ranks have different column names, categories or axes in {dataset.name}. {ALL_OF_IT}")
    if not ranks.all_have(hash_arrays([dataset.weights])):
        raise UsageError(f"The ranks give the rows of {dataset.name} different weights. {ALL_OF_IT}")
    patches = dataset.preparation
    whitening = [] if patches is None or patches.whitening is None else [patches.whitening * patches.gain]
    if not _are_close(whitening, ranks):
        raise UsageError(f"The ranks whiten {dataset.name} differently. Give every rank the same options.")


def require_same_labels(classes: np.ndarray, numbers: np.ndarray, ranks: Ranks) -> None:
    if ranks.size > 1 and not ranks.all_have(hash_arrays([classes, numbers])):
        raise UsageError(f"The ranks have different labels. {ALL_OF_IT}")


def require_same_weights(arrays: Sequence[np.ndarray], ranks: Ranks) -> None:
    if not _are_close(arrays, ranks):
        raise UsageError(
            "The ranks start from different weights. Load the same model on every rank, or fit it with comm."
        )


def _are_close(arrays: Sequence[np.ndarray], ranks: Ranks) -> bool:
    """What ranks have computed on different kinds of CPU differs by rounding."""
    if ranks.all_have(hash_arrays(arrays)):
        return True
    if not ranks.all_have([np.shape(array) for array in arrays]):
        return False
    pairs = zip(arrays, ranks.broadcast(lambda: arrays), strict=True)
    return all(
        ranks.allgather(all(np.abs(own - first).max() <= ROUNDING * np.abs(first).max() for own, first in pairs))
    )
