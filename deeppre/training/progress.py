"""The progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Report = Callable[[int, float, str], None]  # steps done, the latest error, the precision


@contextmanager
def progress_bar(title: str, total_steps: int, rows_per_step: float, shown: int) -> Iterator[Report]:
    if not shown:
        yield lambda *_: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

    columns = (
        title,
        BarColumn(),
        TaskProgressColumn(),
        "{task.description}",
        TimeRemainingColumn(elapsed_when_finished=True),
    )
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=4, redirect_stdout=False) as bar:
        task = bar.add_task("", total=total_steps)

        def report(steps: int, error: float, precision: str) -> None:
            speed = steps * rows_per_step / (bar.tasks[0].elapsed or 1)
            bar.update(task, completed=steps, description=f"cost {error:.4g}  {speed:,.0f} rows/s  {precision}")

        yield report
