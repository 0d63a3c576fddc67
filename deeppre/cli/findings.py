"""The tables that `deeppre evaluate` prints under its figures. Each takes its own facts out of those given."""

import heapq
from itertools import pairwise
from typing import Any

import click

from deeppre.cli.output import print_facts, print_table

LISTED_UNITS, MAX_PRINTED_CLASSES = 10, 30
Table = tuple[list[str], list[list[Any]], str]  # its headings, its rows, and any remark under it


def print_evaluation(facts: dict[str, Any]) -> None:
    tables = [*_confusion(facts), *_scores(facts), *_firing(facts)]
    print_facts(facts)
    for headings, rows, remark in tables:
        click.echo()
        if rows:
            print_table(headings, rows)
        if remark:
            click.echo(remark)


def _confusion(facts: dict[str, Any]) -> list[Table]:
    if "confusion_matrix" not in facts:
        return []
    classes, counts = facts.pop("classes"), facts.pop("confusion_matrix")
    if len(classes) > MAX_PRINTED_CLASSES:
        return [([], [], "--json gives the confusion matrix.")]
    rows = [[name, *row] for name, row in zip(classes, counts, strict=True)]
    return [(["true \\ predicted", *classes], rows, "")]


def _scores(facts: dict[str, Any]) -> list[Table]:
    if "score_histogram" not in facts:
        return []
    histogram, worst = facts.pop("score_histogram"), facts.pop("worst_rows")
    edges = histogram.pop("edges")
    listed = [list((row | {"score": f"{row['score']:.4g}"}).values()) for row in worst]
    return [
        (["score from", "to", *map(_heading, histogram)], _bins(edges, *histogram.values()), ""),
        (list(map(_heading, worst[0])), listed, "These rows, counted from 0, have the highest scores."),
    ]


def _firing(facts: dict[str, Any]) -> list[Table]:
    if "firing_rates" not in facts:
        return []
    histogram, rates, strongest = map(facts.pop, ("firing_rate_histogram", "firing_rates", "strongest_rows"))
    del facts["units_on"]  # which active_units repeats
    tables = [(["firing rate from", "to", "units"], _bins(histogram["edges"], histogram["units"]), "")]
    if any(strongest):
        busiest = heapq.nlargest(LISTED_UNITS, range(len(rates)), key=rates.__getitem__)
        rows = [[unit, f"{rates[unit]:.2g}", " ".join(map(str, strongest[unit]))] for unit in busiest]
        remark = "These units fire most often. --json lists them all." if len(busiest) < len(rates) else ""
        tables.append((["unit", "firing rate", "strongest rows"], rows, remark))
    return tables


def _bins(edges: list[float], *columns: list[int]) -> list[list[Any]]:
    return [
        [f"{low:.3g}", f"{high:.3g}", *counts] for (low, high), *counts in zip(pairwise(edges), *columns, strict=True)
    ]


def _heading(key: str) -> str:
    return key.replace("_", " ")
