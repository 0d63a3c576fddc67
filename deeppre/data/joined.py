"""Several datasets, one after another, as one."""

import bisect
import itertools

import numpy as np

from deeppre.data.checks import require_same_columns
from deeppre.data.dataset import Dataset
from deeppre.errors import UsageError

MAX_NOTES = 20


class JoinedDataset(Dataset):
    """Closing it leaves the parts open."""

    def __init__(self, parts: list[Dataset]) -> None:
        first = parts[0]
        for part in parts[1:]:
            _require_alike(first, part)
        self._parts, self._starts = parts, [0, *itertools.accumulate(map(len, parts))]
        dtype = np.result_type(*{part.dtype for part in parts})
        super().__init__((self._starts[-1], *first.sample_shape), dtype, f"{first.name} and {len(parts) - 1} more")
        self.metadata = first.metadata
        self.notes = list(dict.fromkeys(note for part in parts for note in part.notes))
        if len(self.notes) > MAX_NOTES:
            self.notes[MAX_NOTES:] = [f"There are {len(self.notes) - MAX_NOTES} more notes on the other files."]
        if len({part.dtype.kind == "f" for part in parts}) > 1:
            self.notes.append("Some files hold whole numbers and others fractions. They are joined with no rescaling.")
        self.reads_in_parallel = all(part.reads_in_parallel for part in parts)
        self.rows_stored_together = max(part.rows_stored_together for part in parts)
        if len(labels := [part.labels for part in parts if part.labels is not None]) == len(parts):
            self.labels = np.concatenate(labels)
        readers = [part.identifiers for part in parts if part.identifiers]
        if len(readers) == len(parts):
            self.identifiers = lambda: (batch for read in readers for batch in read())

    def read_into(self, out: np.ndarray, start: int) -> None:
        while len(out):
            index = bisect.bisect_right(self._starts, start) - 1
            count = min(len(out), self._starts[index + 1] - start)
            self._parts[index].read_into(out[:count], start - self._starts[index])
            out, start = out[count:], start + count


def _require_alike(first: Dataset, other: Dataset) -> None:
    shapes = first.sample_shape, other.sample_shape
    if first.shape[1] != other.shape[1] or (min(map(len, shapes)) > 1 and shapes[0] != shapes[1]):
        raise UsageError(
            f"The samples of {first.name} have shape {shapes[0]}, but those of {other.name} have {shapes[1]}. "
            "Give files with the same features."
        )
    whites = {first.metadata.pixel_max, other.metadata.pixel_max} - {None}
    if first.preparation != other.preparation or len(whites) > 1:
        raise UsageError(
            f"{first.name} and {other.name} were not prepared alike. Cut one file of patches from all the images."
        )
    require_same_columns(other, first.metadata.column_names, first.name)
