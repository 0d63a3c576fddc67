"""What a model remembers of its training data's form, so that later data is brought into the same one."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from deeppre.data.dataset import Dataset, Metadata
from deeppre.data.preparation import PatchPreparation
from deeppre.data.tables.encoding import TableEncoding

PLAIN_FIELDS = "samples", "key", "index_base", "pixel_max"  # Models of release 0.1 have none of these.


@dataclass(frozen=True)
class InputSchema(Metadata):
    """If `samples` is None, nothing is known of how the training files were read, and later ones are read afresh."""

    sample_shape: tuple[int, ...]

    @classmethod
    def of(cls, dataset: Dataset) -> "InputSchema":
        schema = cls(dataset.sample_shape, **vars(dataset.metadata))
        if dataset.dtype == np.uint8 and dataset.preparation is None:
            schema = replace(schema, pixel_max=255)
        return replace(schema, samples=schema.samples or "first", index_base_is_inferred=False)

    def to_json(self) -> dict[str, Any]:
        """With `arrays`, what a model file keeps."""
        return {
            "sample_shape": self.sample_shape,
            "encoding": self.encoding and self.encoding.to_json(),
            "preparation": self.preparation and self.preparation.fields(),
            "column_names": self.column_names,
            **{name: getattr(self, name) for name in PLAIN_FIELDS},
        }

    def arrays(self) -> dict[str, np.ndarray]:
        return self.preparation.arrays() if self.preparation else {}

    @classmethod
    def from_json(cls, record: dict[str, Any], arrays: dict[str, np.ndarray]) -> "InputSchema":
        """Raises KeyError, TypeError or ValueError for a damaged record."""
        plain: dict[str, Any] = {name: record.get(name) for name in PLAIN_FIELDS}
        return cls(
            tuple(record["sample_shape"]),
            encoding=record["encoding"] and TableEncoding.from_json(record["encoding"]),
            preparation=record["preparation"] and PatchPreparation.restore(record["preparation"], arrays),
            column_names=tuple(record.get("column_names") or ()) or None,
            **plain,
        )

    @property
    def n_features(self) -> int:
        return math.prod(self.sample_shape)

    @property
    def is_whitened(self) -> bool:
        return self.preparation is not None and self.preparation.whitening is not None
