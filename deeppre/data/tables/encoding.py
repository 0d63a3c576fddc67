"""How a table's columns become features, kept so that later tables become the same ones."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Self

from deeppre.data.tables.table import Table
from deeppre.errors import UsageError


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
    """

    width: int
    names: tuple[str, ...] | None
    features: tuple[int, ...]
    categories: dict[int, tuple[str, ...]] = field(default_factory=dict)
    label: int | None = None

    @property
    def dropped(self) -> tuple[int, ...]:
        return tuple(sorted(set(range(self.width)) - {*self.features, self.label}))

    @property
    def feature_names(self) -> list[str]:
        """Such as "size" and "town=Ely"; "x3" where column 3 has no name."""
        names = []
        for position in self.features:
            name = (self.names and self.names[position]) or f"x{position}"
            names += [f"{name}={c}" for c in self.categories[position]] if position in self.categories else [name]
        return names

    @property
    def changes_nothing(self) -> bool:
        return len(self.features) == self.width and not self.categories

    def agrees_with(self, other: "TableEncoding") -> bool:
        """Whether each feature means the same in both."""
        ours, theirs = ([each.categories.get(position) for position in each.features] for each in (self, other))
        return ours == theirs and (not (self.names and other.names) or self.feature_names == other.feature_names)

    def to_json(self) -> dict[str, Any]:
        """Only what `json.dumps` takes and gives back unchanged."""
        return {
            "width": self.width,
            "names": None if self.names is None else list(self.names),
            "features": list(self.features),
            "categories": {str(position): list(values) for position, values in self.categories.items()},
            "label": self.label,
        }

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        """The inverse of `to_json`. Raises KeyError, TypeError or ValueError for a damaged record."""
        names = None if record["names"] is None else tuple(map(str, record["names"]))
        categories = {int(position): tuple(map(str, values)) for position, values in dict(record["categories"]).items()}
        width, features, label = int(record["width"]), tuple(map(int, record["features"])), record["label"]
        in_range = all(position in range(width) for position in (*features, label or 0))
        if not in_range or (names is not None and len(names) != width) or not set(categories) <= set(features):
            raise ValueError("the table encoding names columns that it does not have")
        return cls(width, names, features, categories, label)

    def locate(self, table: Table, aside: set[int]) -> tuple[list[int], int | None, list[int]]:
        """Where `table` has the features and the label, and its other columns. The user has set `aside` some."""
        found = self._by_name(table) if self.names and table.names else self._by_position(table, aside)
        features = [found[position] for position in self.features]
        if needed := aside.intersection(features):
            raise UsageError(
                f"Column {table.listing(sorted(needed))} of {table.name} was a feature in training, so it cannot be "
                "a label or be dropped now. Leave out that option, or train again with it."
            )
        label = None if self.label is None else found.get(self.label)
        return features, label, sorted(set(range(table.width)) - {*features, label})

    def _by_name(self, table: Table) -> dict[int, int]:
        theirs = {key: position for position, key in enumerate(_numbered(table.names or ()))}
        ours = _numbered(self.names or ())
        found = {position: theirs[key] for position, key in enumerate(ours) if key in theirs}
        if missing := [ours[position][0] for position in self.features if position not in found]:
            raise UsageError(
                f"{table.name} lacks {len(missing)} column(s) used in training, such as {missing[0]!r}. "
                f"It has {table.listing(range(table.width))}. Add or rename them."
            )
        return found

    def _by_position(self, table: Table, aside: set[int]) -> dict[int, int]:
        everything = range(self.width)
        unlabelled = [position for position in everything if position != self.label]
        labelled = sorted({*self.features, self.label} - {None})  # type: ignore[type-var]
        for theirs in range(table.width), [position for position in range(table.width) if position not in aside]:
            for ours in everything, unlabelled, self.features, labelled:
                if len(ours) == len(theirs):
                    return dict(zip(ours, theirs, strict=True))  # type: ignore[arg-type]
        raise UsageError(
            f"{table.name} has {table.width} columns, but the training table had {self.width}, of which "
            f"{len(self.features)} were features. Give the same columns in the same order, with or without the label."
        )


def _numbered(names: tuple[str, ...]) -> list[tuple[str, int]]:
    """Each name with how often it has come so far, which tells equal names apart."""
    seen: Counter[str] = Counter()
    keys = []
    for name in names:
        seen[name] += 1
        keys.append((name, seen[name]))
    return keys
