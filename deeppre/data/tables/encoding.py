"""How a table's columns become features, kept so that later tables become the same ones."""

import itertools
import math
import re
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class TableEncoding:
    """Columns are given by their positions in the table that the encoding was made from.

    Attributes
    ----------
    width : how many columns that table had
    names : its header, or None
    features : the columns that are used, in order
    categories : for each of those that is one-hot encoded, its categories in order
    label : the column of labels, or None
    fills : for each numeric feature, the value that a gap gets. Model files of format 1 have none.
    text_labels : whether the labels are text, even those that look like numbers
    header : what the user said about the first row, if anything
    decimal : the decimal mark that the user named, if any
    filled : the columns in which the dataset that holds this encoding had gaps. It is not stored.
    """

    width: int
    names: tuple[str, ...] | None
    features: tuple[int, ...]
    categories: dict[int, tuple[str, ...]] = field(default_factory=dict)
    label: int | None = None
    fills: dict[int, float] = field(default_factory=dict)
    text_labels: bool = False
    header: bool | None = field(default=None, compare=False)
    decimal: str | None = field(default=None, compare=False)
    filled: tuple[int, ...] = field(default=(), compare=False, repr=False)

    @property
    def dropped(self) -> tuple[int, ...]:
        return tuple(sorted(set(range(self.width)) - {*self.features, self.label}))

    @property
    def column_names(self) -> list[str]:
        """Of the columns that are used."""
        return [(self.names and self.names[position]) or f"x{position}" for position in self.features]

    @property
    def feature_names(self) -> list[str]:
        """Such as "size" and "town=Ely"; "x3" where column 3 has no name."""
        names = []
        for position, name in zip(self.features, self.column_names, strict=True):
            names += [f"{name}={c}" for c in self.categories[position]] if position in self.categories else [name]
        return names

    @property
    def feature_slices(self) -> dict[int, slice]:
        """The features of each column that is used."""
        widths = [len(self.categories[position]) if position in self.categories else 1 for position in self.features]
        ends = zip(self.features, widths, itertools.accumulate(widths), strict=True)
        return {position: slice(end - width, end) for position, width, end in ends}

    @property
    def one_hot_groups(self) -> list[slice]:
        """The features of each column of categories."""
        return [own for position, own in self.feature_slices.items() if position in self.categories]

    @property
    def is_categorical(self) -> bool:
        """Whether every column is."""
        return len(self.categories) == len(self.features)

    @property
    def has_codes(self) -> bool:
        """Whether all columns are categories, and all categories whole numbers."""
        names = set().union(*self.categories.values())
        return self.is_categorical and all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in names)

    @property
    def alphabet(self) -> str | None:
        """Of an alignment: the capitals and the gap, which all its columns share."""
        letters, *others = set(self.categories.values()) or [()]
        is_alignment = self.is_categorical and not others and all(re.fullmatch("[-A-Z]", letter) for letter in letters)
        return "".join(letters) if is_alignment else None

    def decode(self, rows: np.ndarray) -> np.ndarray:
        """From one-hot rows to each column's category, (rows, columns): whole numbers if all are such, or else text."""
        columns = [np.take(self.categories[p], rows[:, own].argmax(1)) for p, own in self.feature_slices.items()]
        return np.column_stack(columns).astype(np.int64 if self.has_codes else str)

    @property
    def changes_nothing(self) -> bool:
        return len(self.features) == self.width and not self.categories

    def layouts(self) -> list[list[int]]:
        """The columns that a later table without names may have: all or the used ones, with or without the label."""
        everything = list(range(self.width))
        used = sorted(set(everything) - set(self.dropped))
        return [everything, [p for p in everything if p != self.label], used, list(self.features)]

    def agrees_with(self, other: "TableEncoding") -> bool:
        """Whether a dataset that was encoded by `other` has the features that this would have given it."""
        ours, theirs = ([each.categories.get(position) for position in each.features] for each in (self, other))
        if ours != theirs or (self.names and other.names and self.feature_names != other.feature_names):
            return False
        own_position = dict(zip(other.features, self.features, strict=True))
        return all(self.fills.get(own_position[position]) == other.fills[position] for position in other.filled)

    def to_json(self) -> dict[str, Any]:
        """Only what `json.dumps` takes and gives back unchanged."""
        record = {
            "width": self.width,
            "names": None if self.names is None else list(self.names),
            "features": list(self.features),
            "categories": {str(position): list(values) for position, values in self.categories.items()},
            "label": self.label,
        }
        since_format_1 = {
            "fills": {str(position): value for position, value in self.fills.items()} or None,
            "text_labels": self.text_labels or None,
            "header": self.header,
            "decimal": self.decimal,
        }
        return record | {key: value for key, value in since_format_1.items() if value is not None}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        """The inverse of `to_json`. Raises KeyError, TypeError or ValueError for a damaged record."""
        names = None if record["names"] is None else tuple(map(str, record["names"]))
        categories = {int(position): tuple(map(str, values)) for position, values in dict(record["categories"]).items()}
        fills = {int(position): float(value) for position, value in dict(record.get("fills", {})).items()}
        width, features, label = int(record["width"]), tuple(map(int, record["features"])), record["label"]
        in_range = all(position in range(width) for position in (*features, label or 0))
        if not in_range or (names is not None and len(names) != width) or not {*categories, *fills} <= set(features):
            raise ValueError("the table encoding names columns that it does not have")
        if not all(map(math.isfinite, fills.values())) or record.get("decimal") not in (None, ".", ","):
            raise ValueError("the table encoding has a fill value or a decimal mark that cannot be")
        text_labels, header = bool(record.get("text_labels")), record.get("header")
        return cls(width, names, features, categories, label, fills, text_labels, header, record.get("decimal"))
