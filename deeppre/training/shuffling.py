"""Keep an engine supplied where a GPU or a tiny network trains on an epoch about as fast as the host prepares it."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from deeppre.data.loader import Chunk, Loader

THREADS = 4
JOINED_ROWS = 2**18  # short epochs are handed over together, if none of them ends in a short batch
JOINED_EPOCHS = 64


def repeated(chunk: Chunk, end: int) -> Iterator[Chunk]:
    """The epochs from this one, which is a single batch and so needs no shuffling, up to `end`, many in a chunk."""
    together = min(end - chunk.epoch, -(-JOINED_ROWS // len(chunk.order)))
    orders = np.tile(chunk.order, (together, 1))
    for epoch in range(chunk.epoch, end, together):
        yield chunk._replace(order=orders[: end - epoch].ravel(), epoch=min(end, epoch + together) - 1)


def shuffled_ahead(chunks: Iterator[Chunk], loader: Loader, end: int, n_rows: int, batch_size: int) -> Iterator[Chunk]:
    """The same batches as `chunks`, the loader's up to epoch `end`. Epochs that are in memory are made on threads."""
    previous = None
    for chunk in chunks:
        yield chunk
        if chunk.rows is previous:  # a loader that reads as it goes hands out a new view each time
            break
        previous = chunk.rows
    together = 1 if n_rows % batch_size else min(JOINED_EPOCHS, -(-JOINED_ROWS // n_rows))

    def joined(epoch: int) -> Chunk:
        parts = list(loader.chunks(epoch, min(together, end - epoch)))
        return parts[-1]._replace(order=np.concatenate([part.order for part in parts]))

    with ThreadPoolExecutor(THREADS, "deeppre-shuffler") as threads:
        ahead: deque[Future[Chunk]] = deque()
        for epoch in range(chunk.epoch + 1, end, together):
            ahead.append(threads.submit(joined, epoch))
            if len(ahead) > THREADS:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
