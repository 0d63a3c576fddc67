"""The MPI ranks that train together. All ranks must make the same exchanges, in the same order."""

from __future__ import annotations

import logging
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from deeppre.affinity import affinity
from deeppre.cpus import HostShare, sharing_host
from deeppre.errors import UsageError
from deeppre.interrupts import exit_code, signals_held
from deeppre.parts import Part

if TYPE_CHECKING:
    import numpy as np

logger = logging.getLogger("deeppre")
PATIENCE = 3.0  # seconds that a rank which has failed waits to hear that the others have stopped too
LONGEST_NAP = 0.01

Value = TypeVar("Value")

_noted: list[int] = []  # the signals that wait for the other ranks,
_handlers: dict[int, Any] = {}  # and what will then handle them


@dataclass(frozen=True)
class Ranks:
    comm: Any = field(default=None, hash=False)  # an mpi4py communicator, or None for a process that is alone

    @property
    def size(self) -> int:
        return 1 if self.comm is None else int(self.comm.size)

    @property
    def rank(self) -> int:
        return 0 if self.comm is None else int(self.comm.rank)

    @property
    def is_root(self) -> bool:
        """Whether this is the rank that prints and writes."""
        return self.rank == 0

    @property
    def part(self) -> Part:
        return Part(self.rank, self.size)

    def allreduce(self, values: np.ndarray) -> None:
        """A sum, in place. MPI gives every rank the same bits."""
        from mpi4py import MPI

        self.comm.Allreduce(MPI.IN_PLACE, values)

    def start_reduce_scatter(self, values: np.ndarray, sums: np.ndarray) -> object:
        """Begin to sum a matrix over the ranks. Each gets its own `part` of the rows, in their place in `sums`."""
        return self.comm.Ireduce_scatter(values, sums[self.part.of(len(sums))], self._part_sizes(values))

    def start_allgather(self, values: np.ndarray) -> object:
        """Begin to send this rank's `part` of the rows to all, and to receive theirs in place."""
        from mpi4py import MPI

        return self.comm.Iallgatherv(MPI.IN_PLACE, [values, self._part_sizes(values)])

    def wait(self, requests: list[Any]) -> None:
        for request in requests:
            request.Wait()

    def _part_sizes(self, values: np.ndarray) -> list[int]:
        return [values[Part(number, self.size).of(len(values))].size for number in range(self.size)]

    def allgather(self, value: Value) -> list[Value]:
        return [value] if self.size == 1 else list(self.comm.allgather(value))

    def on_each(self, function: Callable[[], Value]) -> list[Value]:
        """What `function` gives on each rank. A user's mistake that one of them finds is raised on all."""
        outcomes = self.allgather(_outcome(function))
        for _, mistake in outcomes:
            if mistake:
                raise mistake
        return [result for result, _ in outcomes]

    def broadcast(self, function: Callable[[], Value]) -> Value:
        """The same, where only the first rank calls `function`."""
        if self.size == 1:
            return function()
        own = _outcome(function) if self.is_root else None
        told = self.comm.bcast(own)
        result, mistake = own or told
        if mistake:
            raise mistake
        return result  # type: ignore[no-any-return]

    def receive(self) -> Any:
        """On the other ranks, what the first gives `broadcast`."""
        return self.broadcast(lambda: None)

    def all_have(self, value: object) -> bool:
        return all(theirs == value for theirs in self.allgather(value))

    def require_same(self, facts: Mapping[str, Any], remedy: str) -> None:
        first, *others = self.allgather(facts)
        for number, theirs in enumerate(others, 1):
            for name, value in first.items():
                if value != theirs.get(name):
                    raise UsageError(f"Rank 0 has {name} {value}, and rank {number} has {theirs.get(name)}. {remedy}")

    def signals_agreed(self) -> AbstractContextManager[None]:
        """A block in which Ctrl-C and SIGTERM wait for `heed_signals`, so that all ranks stop after the same step."""
        return nullcontext() if self.size == 1 else self._signals_agreed()

    @contextmanager
    def _signals_agreed(self) -> Iterator[None]:
        def note(number: int, _: Any) -> None:
            if number == signal.SIGINT and number in _noted:
                raise KeyboardInterrupt
            _noted.append(number)

        in_main = threading.current_thread() is threading.main_thread()
        numbers = [n for n in (signal.SIGINT, signal.SIGTERM) if in_main and callable(signal.getsignal(n))]
        _handlers.update({number: signal.signal(number, note) for number in numbers})
        try:
            yield
            self.heed_signals()
        finally:
            for number in numbers:
                if signal.getsignal(number) is note:
                    signal.signal(number, _handlers[number])
            _handlers.clear()
            _noted.clear()

    def heed_signals(self) -> None:
        """Every rank handles the signals that any has got."""
        if self.size > 1:
            numbers = {number for theirs in self.allgather(_noted) for number in theirs}
            _noted.clear()
            for number in sorted(numbers & _handlers.keys()):
                try:
                    _handlers[number](number, None)
                except KeyboardInterrupt as stop:
                    vars(stop)["is_agreed"] = True
                    raise

    def all_met(self, stop: KeyboardInterrupt) -> bool:
        """Whether every rank has stopped at this same place, so that they can go on to exchange their state."""
        return self.size == 1 or "is_agreed" in vars(stop)

    def together(self) -> AbstractContextManager[None]:
        """A block in which a host's ranks share its CPUs, one rank logs, and no failure leaves any rank waiting.

        If all ranks come to its end, all raise the first error that any has met. Otherwise the job is aborted.
        """
        return nullcontext() if self.size == 1 else self._together()

    @contextmanager
    def _together(self) -> Iterator[None]:
        exits = self.comm.Dup()  # a rank that fails cannot know which exchange the others are waiting in
        try:
            with ExitStack() as stack:
                stack.enter_context(sharing_host(self._host_share()))
                if not self.is_root:
                    logger.addFilter(silence := lambda _: False)
                    stack.callback(logger.removeFilter, silence)
                yield
        except BaseException as error:
            self._meet(exits, error)
            raise
        if elsewhere := self._meet(exits, None):
            raise elsewhere

    def _host_share(self) -> HostShare:
        host, cpus = own = os.uname().nodename, affinity()
        here = {number: theirs for number, (name, theirs) in enumerate(self.allgather(own)) if name == host}
        sharing_cpus = sum(bool(cpus & theirs) for theirs in here.values())
        return HostShare(list(here).index(self.rank), len(here), sharing_cpus)

    @signals_held()  # or a rank that was only waiting here would leave the others in the exchange below
    def _meet(self, exits: Any, error: BaseException | None) -> BaseException | None:
        """The first error of any rank."""
        arrival, began = exits.Ibarrier(), time.monotonic()
        while not arrival.Test():
            waited = time.monotonic() - began
            if error and waited > PATIENCE:
                self._abort(error)
            time.sleep(min(waited / 10, LONGEST_NAP))
        errors = exits.allgather(error and self._portable(error))
        exits.Free()
        return next(filter(None, errors), None)

    def _portable(self, error: BaseException) -> BaseException:
        try:
            return pickle.loads(pickle.dumps(error))  # type: ignore[no-any-return]
        except Exception:
            return RuntimeError(f"Rank {self.rank} failed: {error!r}")

    def _abort(self, error: BaseException) -> NoReturn:
        if isinstance(error, UsageError):
            text = f"Error: {error}\n"
        elif isinstance(error, KeyboardInterrupt):
            text = "Interrupted.\n"
        else:
            text = "".join(traceback.format_exception(error))
        print(f"Rank {self.rank} of {self.size} ends the job. {text}", end="", file=sys.__stderr__, flush=True)
        time.sleep(10 * LONGEST_NAP)  # a launcher drops the output that it has not yet passed on
        self.comm.Abort(exit_code(error))
        raise error


ALONE = Ranks()


def _outcome(function: Callable[[], Any]) -> tuple[Any, UsageError | None]:
    try:
        return function(), None
    except UsageError as mistake:
        return None, mistake
