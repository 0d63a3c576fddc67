"""The parts of an ONNX graph that cut images of any size into windows, and pool the windows' codes."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from deeppre.store.export.onnx_graph import Graph


class Windows:
    def __init__(self, graph: "Graph", images: str, pooling: Mapping[str, int]) -> None:
        """`images` is (samples, height, width), or has channels last."""
        self.graph, self.images, self.pool = graph, images, pooling["pool"]
        self.side, self.stride = pooling["size"], pooling["stride"]
        self.down, self.across = map(self._count, (1, 2))

    def rows(self, width: int) -> str:
        """(samples x windows, width)"""
        node = self.graph.node
        lines = node("Gather", self.images, self._pixels(self.down), axis=1)  # (samples, down, side, width, ...)
        windows = node("Gather", lines, self._pixels(self.across), axis=3)  # (samples, down, side, across, side, ...)
        has_channels = width > self.side**2
        return node(
            "Reshape", node("Transpose", windows, perm=[0, 1, 3, 2, 4, 5][: 5 + has_channels]), self._whole([-1, width])
        )

    def pooled(self, codes: str, n_units: int) -> str:
        """(samples, cells x units)"""
        node = self.graph.node
        sides = [node("Reshape", count, self._whole([1])) for count in (self.down, self.across)]
        grid = node("Reshape", codes, node("Concat", self._whole([-1]), *sides, self._whole([n_units]), axis=0))
        by_columns = node("MatMul", self._averaging(self.across), grid)  # (samples, down, pool, units)
        lines = node("Reshape", by_columns, self._whole([0, 0, -1]))
        return node("Flatten", node("MatMul", self._averaging(self.down), lines))

    def _count(self, axis: int) -> str:
        node = self.graph.node
        length = node("Gather", node("Shape", self.images), self._whole(axis))
        return node("Div", node("Add", length, self._whole(self.stride - self.side)), self._whole(self.stride))

    def _pixels(self, count: str) -> str:
        """(count, side): those of each window along an axis."""
        firsts = self.graph.node("Mul", self._numbers(count), self._whole(self.stride))
        return self.graph.node(
            "Add", self.graph.node("Unsqueeze", firsts, self._whole([1])), self._whole(range(self.side))
        )

    def _averaging(self, count: str) -> str:
        """(pool, count)"""
        node = self.graph.node
        cells = node("Div", node("Mul", self._numbers(count), self._whole(self.pool)), count)
        is_in = node("CastLike", node("Equal", self._whole([[cell] for cell in range(self.pool)]), cells), self.images)
        return node("Div", is_in, node("ReduceSum", is_in, self._whole([1])))

    def _numbers(self, count: str) -> str:
        return self.graph.node("Range", self._whole(0), count, self._whole(1))

    def _whole(self, value: object) -> str:
        return self.graph.constant(value, "int64")
