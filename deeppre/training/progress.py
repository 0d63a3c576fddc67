"""The progress bar, in a terminal or in Jupyter."""

import html
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

Report = Callable[[int, float, str], None]  # steps done, the latest error, the precision
REFRESHES_PER_SECOND = 4
UNASKED_SECONDS = 1.0  # after which Jupyter shows a bar that was not asked for, so that loops of short fits are quiet


@contextmanager
def progress_bar(title: str, total_steps: int, rows_per_step: float, shown: bool) -> Iterator[Report]:
    began = time.perf_counter()

    def describe(steps: int, error: float, precision: str) -> str:
        speed = steps * rows_per_step / (time.perf_counter() - began)
        return f"cost {error:.4g}  {speed:,.0f} rows/s  {precision}"

    if _in_jupyter():
        bar = _jupyter_bar(title, total_steps, shown)
    elif shown:
        bar = _terminal_bar(title, total_steps)
    else:
        yield lambda *_: None
        return
    with bar as update:
        yield lambda steps, error, precision: update(steps, describe(steps, error, precision))


def _in_jupyter() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


@contextmanager
def _terminal_bar(title: str, total_steps: int) -> Iterator[Callable[[int, str], None]]:
    columns = (
        title,
        BarColumn(),
        TaskProgressColumn(),
        "{task.description}",
        TimeRemainingColumn(elapsed_when_finished=True),
    )
    console = Console(stderr=True)
    with Progress(*columns, console=console, refresh_per_second=REFRESHES_PER_SECOND, redirect_stdout=False) as bar:
        task = bar.add_task("", total=total_steps)
        yield lambda steps, text: bar.update(task, completed=steps, description=text)


@contextmanager
def _jupyter_bar(title: str, total_steps: int, stays: bool) -> Iterator[Callable[[int, str], None]]:
    """Plain HTML, which needs no widgets and is saved with the notebook. A bar that was not asked for goes again."""
    from IPython.display import DisplayHandle

    handle, began, drawn, latest = DisplayHandle(), time.perf_counter(), -math.inf, (0, "")

    def draw() -> None:
        nonlocal drawn
        steps, text = latest
        send = handle.update if drawn > -math.inf else handle.display
        drawn = time.perf_counter()
        text = f"{steps / max(1, total_steps):.0%}  {text}  {drawn - began:.1f} s"
        bar = f'<progress value="{steps}" max="{total_steps}"></progress>'
        line = f'<div style="white-space: pre">{html.escape(title)}  {bar}  {html.escape(text)}</div>'
        send({"text/html": line, "text/plain": f"{title}  {text}"}, raw=True)

    def update(steps: int, text: str) -> None:
        nonlocal latest
        latest, now = (steps, text), time.perf_counter()
        if now - drawn > 1 / REFRESHES_PER_SECOND and (stays or now - began > UNASKED_SECONDS):
            draw()

    update(0, "")
    try:
        yield update
    finally:
        if stays:
            draw()
        elif drawn > -math.inf:
            handle.update({"text/html": "", "text/plain": ""}, raw=True)
