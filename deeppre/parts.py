"""How rows, batches and tasks are divided among ranks."""

from typing import NamedTuple


class Part(NamedTuple):
    """One `among` so many nearly equal parts of anything, counted from 0."""

    number: int = 0
    among: int = 1

    def of(self, length: int) -> slice:
        return slice(self.number * length // self.among, (self.number + 1) * length // self.among)

    def around(self, length: int) -> slice:
        """The same with the item that its end falls in, so never empty."""
        return slice(self.number * length // self.among, -(-(self.number + 1) * length // self.among))


WHOLE = Part()
