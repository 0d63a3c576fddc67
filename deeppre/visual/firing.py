"""What the units of a top-k layer do on data: the histogram of their firing rates, and their strongest rows."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from deeppre.errors import UsageError
from deeppre.inference.activity import UnitActivity
from deeppre.visual.canvas import LONGEST_LABEL, or_new, tidy

LISTED_UNITS = 200


class ListedRow(NamedTuple):
    number: int
    code: float
    label: str | None


class ListedUnit(NamedTuple):
    number: int
    firing_rate: float
    strongest: list[ListedRow]


def has_top_k(model: Any) -> bool:
    """Whether it gives codes, and those of a top-k layer."""
    return hasattr(model, "unit_activity") and bool(model._top_k)


def plot_firing_rates(activity: UnitActivity, ax: Axes | None = None) -> Axes:
    """A histogram of the share of the rows on which each unit fires. `activity` is from a model's `unit_activity`."""
    if not isinstance(activity, UnitActivity):
        raise UsageError(f"Give what `model.unit_activity(X)` returns, not a {type(activity).__name__}.")
    n_units, ax = len(activity.counts), or_new(ax)
    ax.stairs(*activity.histogram(), fill=True, alpha=0.6)
    if activity.active_units:
        ax.axvline(activity.active_units / n_units, color="grey", linestyle="--", linewidth=1, label="the mean")
        ax.legend(frameon=False, fontsize="small")
    never = f"{activity.dead_units:,} of {n_units:,} units never fire"
    ax.set_title(f"Firing rates on {activity.n_rows:,} rows; {never}", fontsize="medium")
    ax.locator_params("y", integer=True)
    return tidy(ax, xlabel="share of the rows on which a unit fires", ylabel="units", xscale="log")


def listed_units(activity: UnitActivity, labels: np.ndarray | None) -> list[ListedUnit]:
    """Few enough for a page, from all ranks of firing rate."""
    listed, rates = [], activity.firing_rates
    for unit in activity.spread_units(LISTED_UNITS).tolist():
        pairs = zip(activity.strongest_rows[unit].tolist(), activity.strongest_codes[unit].tolist(), strict=True)
        rows = [ListedRow(row, code, _label_of(row, labels)) for row, code in pairs if row >= 0]
        listed.append(ListedUnit(unit, float(rates[unit]), rows))
    return listed


def _label_of(row: int, labels: Any) -> str | None:
    return None if labels is None else str(labels[row])[:LONGEST_LABEL]
