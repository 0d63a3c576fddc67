"""128-bit hashes (XXH3) by which data, labels and weights are known again, in a later run or on another rank."""

import json
import operator
from collections.abc import Iterable

import numpy as np
import xxhash

from deeppre.data.dataset import Dataset
from deeppre.data.patches.prepared import PreparedDataset
from deeppre.data.scan import hash_block, hash_piece, scan
from deeppre.data.schema import InputSchema
from deeppre.data.split import SomeRows
from deeppre.parts import WHOLE, Part


def hash_rows(dataset: Dataset, threads: int = 1, part: Part = WHOLE) -> int:
    """Of every value in about that part of the rows. The hashes of all parts, joined by `^`, are that of the whole."""
    if dataset.row_hashes and part in dataset.row_hashes:
        return dataset.row_hashes[part]
    return scan(before_whitening(dataset), hash_block, operator.xor, threads, part) or 0


def hash_when_measured(dataset: Dataset) -> None:
    """Spare `hash_rows` a pass of its own, if the statistics come first. The rows must not change from now on."""
    if dataset.row_hashes is None and before_whitening(dataset) is dataset:
        dataset.row_hashes = {}


def hash_arrays(arrays: Iterable[np.ndarray | None]) -> int:
    """Of labels or weights. None, as for absent labels, counts as an array of its own kind."""
    total = 0
    for number, array in enumerate(map(np.atleast_1d, arrays)):  # type: ignore[arg-type]
        if array.dtype.kind in "OmM":  # objects and dates; a blank label, None, is not the word "None"
            array = np.frombuffer(json.dumps(array.tolist(), default=str).encode(), np.uint8)
        total ^= hash_piece(number, array)
    return total


def hash_schema(dataset: Dataset) -> int:
    """Of what the values mean: names, categories and axes. Where they are stored does not count."""
    schema = InputSchema.of(dataset)
    facts: list[object] = [schema.sample_shape, schema.column_names, schema.samples, schema.index_base]
    facts.append(schema.pixel_max)
    if table := schema.encoding:
        facts += [table.names, table.feature_names]
    if patches := schema.preparation:
        facts += [patches.remove_mean, patches.deviation is not None, schema.is_whitened]
        facts += [] if patches.contrast_floor is None else ["contrast normalised"]
    return int(xxhash.xxh3_128_intdigest(json.dumps(facts, default=int).encode()))


def before_whitening(dataset: Dataset) -> Dataset:
    """Patches that are whitened as they are read have other last digits on another CPU. Other data stays as it is."""
    if isinstance(dataset, SomeRows) and (raw := before_whitening(dataset.source)) is not dataset.source:
        return SomeRows(raw, len(dataset), dataset.in_source)
    if isinstance(dataset, PreparedDataset) and InputSchema.of(dataset).is_whitened:
        return dataset.source
    return dataset
