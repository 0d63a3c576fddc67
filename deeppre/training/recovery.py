"""What Ctrl-C or SIGTERM leaves of a run by minibatches."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from deeppre.interrupts import signals_held
from deeppre.training.checkpoints import TaskProgress

COPYING_SHARE = 0.01  # of the time, that backups may take


class Recovery:
    """A signal waits for the end of a slice of steps, so that the session holds a whole state.

    It does not wait for steps that `are_long`. Those are abandoned, for a backup of an earlier state.
    """

    def __init__(self, read_progress: Callable[[], TaskProgress | None]) -> None:
        self.are_long = False
        self.session_is_whole = False
        self._read_progress = read_progress
        self._backup: TaskProgress | None = None
        self._backup_due = 0.0

    @contextmanager
    def changing_session(self) -> Iterator[None]:
        with nullcontext() if self.are_long else signals_held():
            self.session_is_whole = False
            yield
            self.session_is_whole = True

    def back_up_if_due(self) -> None:
        began = time.monotonic()
        if self.are_long and (began >= self._backup_due or not self._backup):
            with signals_held():
                self._backup = self._read_progress() or self._backup
                self._backup_due = began + (time.monotonic() - began) / COPYING_SHARE

    def drop_backup(self) -> None:
        self._backup = None

    def latest(self) -> TaskProgress | None:
        """The latest whole state that there is."""
        return self._read_progress() if self.session_is_whole else self._backup
