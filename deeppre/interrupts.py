"""Ctrl-C and SIGTERM: they wait for the end of a slice of steps, so that what is kept is whole."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from deeppre.errors import UsageError


class Terminated(KeyboardInterrupt):
    """SIGTERM, which is met like Ctrl-C."""


@contextmanager
def _handled(numbers: list[signal.Signals], handler: Callable[[int, Any], None]) -> Iterator[None]:
    in_main = threading.current_thread() is threading.main_thread()  # no other thread ever sees a signal
    previous = {number: signal.getsignal(number) for number in numbers if in_main}
    try:
        for number in previous:
            signal.signal(number, handler)
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old)


@contextmanager
def signals_held() -> Iterator[None]:
    """Python's handlers run when the block has ended. A second Ctrl-C does not wait."""
    held: list[int] = []

    def hold(number: int, _: Any) -> None:
        if number == signal.SIGINT and number in held:
            raise KeyboardInterrupt
        held.append(number)

    with _handled([n for n in (signal.SIGINT, signal.SIGTERM) if callable(signal.getsignal(n))], hold):
        yield
    for number in dict.fromkeys(held):
        signal.raise_signal(number)


@contextmanager
def termination_raised(then_die: bool) -> Iterator[None]:
    """A SIGTERM that would end the process at once raises `Terminated`, and with `then_die` ends it after the block."""

    def terminate(number: int, _: Any) -> None:
        signal.signal(number, lambda *_: None)  # schedulers often send several, which must not cut the saving short
        raise Terminated

    unhandled = signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    try:
        with _handled([signal.SIGTERM] if unhandled else [], terminate):
            yield
    except Terminated:
        if then_die and unhandled:
            signal.raise_signal(signal.SIGTERM)
        raise


def exit_code(error: BaseException) -> int:
    """Of a command that `error` has ended. A signal gives 128 plus its number, as in a shell."""
    if isinstance(error, KeyboardInterrupt):
        return 128 + (signal.SIGTERM if isinstance(error, Terminated) else signal.SIGINT)
    if isinstance(error, UsageError | MemoryError):
        return 2
    return getattr(error, "exit_code", 1)  # click's errors have their own
