"""The rows of each step, from the loader's chunks."""

import math
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from deeppre.data import Chunk, Loader
from deeppre.engines.base import Session
from deeppre.inference.state import TrainingState
from deeppre.training.task import Inputs, plan_inputs

# Many cores or a GPU train on an epoch about as fast as one thread shuffles it, so epochs are shuffled ahead, and short
# ones come many at once.
JOINED_ROWS, JOINED_EPOCHS = 2**18, 64
SHUFFLING_THREADS, MOST_ROWS_AHEAD = 4, 2**24


class BatchFeed:
    """The batches of the `n_steps` steps that follow `start`. A step's number alone fixes its rows."""

    def __init__(self, loader: Loader, n_rows: int, batch_size: int, start: TrainingState, n_steps: int) -> None:
        self.loader, self.n_rows, self.batch_size, self.start = loader, n_rows, batch_size, start
        self.steps_per_epoch = math.ceil(n_rows / batch_size)
        self.n_epochs = math.ceil(n_steps / self.steps_per_epoch)

    def rows_by(self, step: int) -> int:
        """How many rows have been trained on since the start, by the end of `step`."""
        epochs, batches = divmod(step - self.start.steps, self.steps_per_epoch)
        return epochs * self.n_rows + batches * self.batch_size

    def epochs_by(self, step: int) -> int:
        """Of the model's whole life. One that has begun counts."""
        return self.start.epochs + math.ceil((step - self.start.steps) / self.steps_per_epoch)

    def seek(self, step: int) -> None:
        """Begin to read the epoch in which the step after `step` lies."""
        skipped = (step - self.start.steps) // self.steps_per_epoch
        end = self.start.epochs + self.n_epochs
        self._chunks = self.loader.chunks(self.start.epochs + skipped, self.n_epochs - skipped)
        if self.steps_per_epoch == 1 and self.n_epochs > 1:
            self._chunks = _repeated(self._chunks, end)
        else:
            self._chunks = self._shuffled_ahead(self._chunks, end)
        self._chunk_start = self._chunk_end = self.start.steps + skipped * self.steps_per_epoch
        self._kept: np.ndarray | None = None

    def take(self, step: int, stop: int, session: Session) -> tuple[Inputs, np.ndarray]:
        """The inputs, and the order of their rows, for the steps after `step`: up to `stop` or the chunk's end."""
        while self._chunk_end <= step:
            self._chunk = next(self._chunks)
            self._chunk_start = self._chunk_end
            self._chunk_end += math.ceil(len(self._chunk.order) / self.batch_size)
        chunk = self._chunk
        if chunk.rows is not self._kept and len(chunk.order) >= self.n_rows and self.n_epochs > 1:
            self._kept = chunk.rows
            session.keep(chunk.rows)  # all the data, which later epochs will use again
        first, last = ((each - self._chunk_start) * self.batch_size for each in (step, stop))
        return plan_inputs(chunk.rows, chunk.labels), chunk.order[first:last]

    def _shuffled_ahead(self, chunks: Iterator[Chunk], end: int) -> Iterator[Chunk]:
        """The same batches as `chunks`, the loader's up to epoch `end`. Epochs in memory are shuffled on threads."""
        if self.loader.streams or self.n_epochs == 1:
            yield from chunks
            return
        chunk = next(chunks)
        ends_in_short_batch = self.n_rows % self.batch_size > 0
        together = 1 if ends_in_short_batch else min(JOINED_EPOCHS, math.ceil(JOINED_ROWS / self.n_rows))
        depth = min(SHUFFLING_THREADS, math.ceil(MOST_ROWS_AHEAD / self.n_rows))
        with ThreadPoolExecutor(depth, "deeppre-shuffler") as threads:
            ahead: deque[Future[Chunk]] = deque([threads.submit(lambda: chunk)])
            for epoch in range(chunk.epoch + 1, end, together):
                ahead.append(threads.submit(self.loader.joined, epoch, min(together, end - epoch)))
                if len(ahead) > depth:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()

    def close(self) -> None:
        self._chunks = iter(())  # which ends any threads that shuffle


def _repeated(chunks: Iterator[Chunk], end: int) -> Iterator[Chunk]:
    """The epochs up to `end`, many in a chunk. Each is a single batch, and so needs no shuffling."""
    chunk = next(chunks)
    together = min(end - chunk.epoch, math.ceil(JOINED_ROWS / len(chunk.order)))
    orders = np.tile(chunk.order, (together, 1))
    for epoch in range(chunk.epoch, end, together):
        yield chunk._replace(order=orders[: end - epoch].ravel(), epoch=min(end, epoch + together) - 1)
