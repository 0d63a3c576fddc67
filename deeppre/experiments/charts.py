"""The ablation and the sweeps, drawn on a matplotlib axis."""

from itertools import product

from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from deeppre.experiments.ablation import tables_of
from deeppre.experiments.conditions import Result, chosen, figure
from deeppre.experiments.sweeps import AXES
from deeppre.visual.canvas import or_new, sheet, tidy

BLUE, PALE_BLUE, ORANGE, GREY = "#1f66a8", "#a3c6e6", "#d9730d", "#666666"
TITLES = {"autoencoder": "Autoencoder", "rbm": "RBM"}
AXIS_LABELS = {"network": "visible x hidden units", "data": "rows", "batch": "batch size"}


def plot_ablation(result: Result, ax: Axes | None = None, model: str | None = None) -> Axes:
    """Each rung's time as a bar, with its speed-up. Extrapolated bars are hatched. By default, the first model's."""
    tables = {table["model"]: table for table in tables_of(result)}
    table, ax = tables[chosen(model, list(tables), "model")[0]], or_new(ax)
    groups = [(table[key], color) for key, color in (("rungs", BLUE), ("half_cores", PALE_BLUE)) if table[key]]
    times = [rung["seconds"] for rungs, _ in groups for rung in rungs if rung["seconds"]] or [1]
    left, height = min(times) / 2, 0.8 / len(groups)
    ax.set(xscale="log", xlim=(left, max(times) * (max(times) / left) ** 0.35), xlabel="seconds (log scale)")
    for group, (rungs, color) in enumerate(groups):
        for place, rung in enumerate(rungs):
            if rung["seconds"]:
                mark, hatch = ("~", "////") if rung["extrapolated"] else ("", None)
                middle = place - 0.4 + height * (group + 0.5)
                spread: Result = {"xerr": _range_of(rung), "error_kw": {"lw": 0.8, "capsize": 2}}
                bars = ax.barh(middle, rung["seconds"], height, color=color, edgecolor="white", hatch=hatch, **spread)
                label = f"{mark}{figure(rung['seconds'])} s, {figure(rung['speedup'])}x"
                ax.bar_label(bars, [label], padding=3, fontsize="small", color=GREY if group else "black")
            elif group == 0:
                ax.text(left, place, " not on this machine", va="center", color=GREY, fontsize="small")
    ax.set_yticks(range(len(table["rungs"])), [rung["name"] for rung in table["rungs"]])
    ax.set_ylim(len(table["rungs"]) - 0.5, -0.5)
    layers = "-".join(map(str, result["layers"]))
    ax.set_title(f"{TITLES[table['model']]} {layers}, {result['steps']:,} steps of {result['batch_size']:,} rows")
    threads = result["machine"]["threads"]
    keys: list[Artist] = [Patch(color=color, label=_threads(threads // (1 + n))) for n, (_, color) in enumerate(groups)]
    if any(rung["extrapolated"] for rungs, _ in groups for rung in rungs):
        keys.append(Patch(facecolor=GREY, edgecolor="white", hatch="////", label="extrapolated"))
    if repeat := result.get("repeat"):
        keys.append(Line2D([], [], color="black", lw=0.8, label=f"range of {repeat} turns"))
    ax.legend(handles=keys, loc="lower right", frameon=False)
    _finish(ax, "x")
    return ax


def plot_sweep(result: Result, axis: str | None = None, ax: Axes | None = None, model: str | None = None) -> Axes:
    """One sweep of one model, by default the first of each: times, or for threads and ranks the speed-up.

    Extrapolated points are hollow.
    """
    axis = chosen(axis, [name for name in AXES if name in result], "sweep")[0]
    model = chosen(model, _models(result), "model")[0]
    points, ax = [point for point in result[axis] if point["model"] == model and point["seconds"]], or_new(ax)
    ax.set_title(f"{TITLES[model]}: {axis}")
    if not points:
        ax.text(0.5, 0.5, "not on this machine", ha="center", color=GREY, transform=ax.transAxes)
        ax.set_axis_off()
        return ax
    places = [point["visible"] * point["hidden"] if axis == "network" else point["value"] for point in points]
    ax.set(xscale="log", yscale="log", xlabel=AXIS_LABELS.get(axis, axis))

    def line(values: list[float], times: set[str], color: str, label: str) -> None:
        ax.plot(places, values, color=color, label=label)
        faces = ["white" if times & set(point["extrapolated"]) else color for point in points]
        ax.scatter(places, values, facecolors=faces, edgecolors=color, zorder=3)

    threads = result["machine"]["threads"]
    if axis in AXIS_LABELS:
        line([point["numpy_seconds"] for point in points], {"numpy_seconds"}, GREY, f"NumPy, {_threads(threads)}")
        if threads > 1:
            line([point["one_core_seconds"] for point in points], {"one_core_seconds"}, ORANGE, "deeppre, 1 thread")
        line([point["seconds"] for point in points], {"seconds"}, BLUE, f"deeppre, {_threads(threads)}")
        ax.set_ylabel("seconds")
    else:
        ax.plot(places, places, "--", color=GREY, label="ideal")
        line([point["speedup"] for point in points], {"seconds", "one_core_seconds"}, BLUE, "deeppre, with efficiency")
        for place, point in zip(places, points, strict=True):
            at = place, point["speedup"]
            ax.annotate(f"{point['efficiency']:.0%}", at, (0, -15), textcoords="offset points", ha="center")
        ax.margins(0.12)
        ax.set_ylabel("speed-up over one core")
        ax.set_yticks(places, list(map(str, places)))
    if any(point["extrapolated"] for point in points):
        ax.scatter([], [], facecolors="white", edgecolors=GREY, label="extrapolated")
    ax.set_xticks(places, [str(point["value"]) for point in points], fontsize="small")
    ax.tick_params(axis="x", which="minor", bottom=False)
    ax.legend(frameon=False, fontsize="small")
    _finish(ax, "y")
    return ax


def figure_of(result: Result) -> Figure:
    """Every chart of a result, on a figure that needs no display."""
    if result["experiment"] == "ablation":
        tables = tables_of(result)
        whole, panels = sheet(6.5, 1.4 + 0.45 * len(result["rungs"]), len(tables))
        for table, ax in zip(tables, panels, strict=True):
            plot_ablation(result, ax, table["model"])
        return whole
    axes, models = [name for name in AXES if name in result], _models(result)
    whole, panels = sheet(5.5, 3.2, len(models), len(axes))
    for (axis, model), ax in zip(product(axes, models), panels, strict=True):
        plot_sweep(result, axis, ax, model)
    return whole


def _range_of(rung: Result) -> list[list[float]] | None:
    """As `errorbar` takes it. Only repeated rungs have one."""
    if not rung.get("slowest_seconds"):
        return None
    return [[rung["seconds"] - rung["fastest_seconds"]], [rung["slowest_seconds"] - rung["seconds"]]]


def _models(result: Result) -> list[str]:
    return list(dict.fromkeys(point["model"] for axis in AXES for point in result.get(axis, [])))


def _threads(count: int) -> str:
    return f"{count} thread{'s' * (count > 1)}"


def _finish(ax: Axes, measured: str) -> None:
    """Plain numbers on the logarithmic axis that carries the measurements, at 1, 2 and 5 if it is short."""
    scale = getattr(ax, f"{measured}axis")
    low, high = scale.get_view_interval()
    if isinstance(scale.get_major_locator(), ticker.LogLocator):
        scale.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high / low < 200 else (1,)))
        scale.set_major_formatter("{x:g}")
    scale.grid(color="#e5e5e5")
    for each in ax.xaxis, ax.yaxis:
        each.set_minor_formatter(ticker.NullFormatter())
    tidy(ax, axisbelow=True)
