"""What a model remembers of its training data's form, so that later data is brought into the same one."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from deeppre.data.dataset import Dataset
from deeppre.data.patches.evidence import are_prepared
from deeppre.data.patches.preparation import PatchPreparation, PreparedDataset
from deeppre.data.tables.encoding import TableEncoding
from deeppre.errors import UsageError


@dataclass(frozen=True)
class InputSchema:
    sample_shape: tuple[int, ...]
    encoding: TableEncoding | None = None
    preparation: PatchPreparation | None = None

    @classmethod
    def of(cls, dataset: Dataset) -> "InputSchema":
        return cls(dataset.sample_shape, dataset.encoding, dataset.preparation)

    def to_json(self) -> dict[str, Any]:
        """With `arrays`, what a model file keeps."""
        return {
            "sample_shape": self.sample_shape,
            "encoding": self.encoding and self.encoding.to_json(),
            "preparation": self.preparation and self.preparation.fields(),
        }

    def arrays(self) -> dict[str, np.ndarray]:
        return self.preparation.arrays() if self.preparation else {}

    @classmethod
    def from_json(cls, record: dict[str, Any], arrays: dict[str, np.ndarray]) -> "InputSchema":
        """Raises KeyError, TypeError or ValueError for a damaged record."""
        return cls(
            tuple(record["sample_shape"]),
            record["encoding"] and TableEncoding.from_json(record["encoding"]),
            record["preparation"] and PatchPreparation.restore(record["preparation"], arrays),
        )

    @property
    def n_features(self) -> int:
        return math.prod(self.sample_shape)

    @property
    def is_whitened(self) -> bool:
        return self.preparation is not None and self.preparation.whitening is not None

    @property
    def cutting_command(self) -> str:
        """That cuts raw patches like the training data's."""
        color = " --color" * (len(self.sample_shape) == 3)
        return f"`deeppre patches IMAGES --size {self.sample_shape[0]}{color} --no-remove-mean --no-squash`"

    def admit(self, dataset: Dataset, patch_input: str, threads: int) -> Dataset:
        """`dataset`, which has the right width, in the training data's form. Closing the result closes it."""
        shapes = [[n for n in shape if n > 1] for shape in (self.sample_shape, dataset.sample_shape)]
        if min(map(len, shapes)) > 1 and shapes[0] != shapes[1]:
            raise UsageError(
                f"The samples of {dataset.name} have shape {dataset.sample_shape}, but those in training had "
                f"{self.sample_shape}. Put their axes in that order."
            )
        if self.encoding and dataset.encoding and not self.encoding.agrees_with(dataset.encoding):
            raise UsageError(
                f"The columns of {dataset.name} were encoded differently from those in training. Give the model the "
                "table's path, or open it with encoding=model.encoding_."
            )
        ours, theirs = self.preparation, dataset.preparation
        if ours is None or ours == theirs:
            return dataset
        if theirs is not None and not theirs.changes_nothing:
            raise UsageError(
                f"The patches in {dataset.name} were prepared differently from those in training. Give the "
                f"images, or raw patches such as those of {self.cutting_command}: the model prepares them itself."
            )
        if ours.changes_nothing:
            return dataset
        if theirs is None and (are_prepared(dataset, ours) if patch_input == "auto" else patch_input == "prepared"):
            return dataset
        return PreparedDataset(dataset, ours, threads)
