"""`deeppre doctor`: what this machine can run, and why it cannot run the rest."""

import platform
from typing import Any

import click

import deeppre
from deeppre.cli import flags
from deeppre.cli.output import print_json, print_table
from deeppre.cpus import available_cpus
from deeppre.engines import ENGINES, engine_class, require_gpu
from deeppre.errors import UsageError


@click.command()
@flags.as_json
def doctor(as_json: bool) -> None:
    """Show the CPU, threads, engines and precisions."""
    from deeppre.engines.native import describe

    machine = {"deeppre": deeppre.__version__, "python": platform.python_version(), "system": platform.platform()}
    facts = {**machine, **describe(), "threads": available_cpus()}
    engines = {name: _examine(name) for name in ENGINES}
    if as_json:
        print_json({**{name.replace(" ", "_"): value for name, value in facts.items()}, "engines": engines})
        return
    states = {
        f"engine {name}": ", ".join(found["precisions"]) or f"unavailable: {found['reason']}"
        for name, found in engines.items()
    }
    print_table([], (facts | states).items())
    if engines["cuda"]["available"]:
        click.echo("\nThis machine has a usable GPU. It is used only if you ask for it, with --engine cuda.")


def _examine(name: str) -> dict[str, Any]:
    try:
        if name == "cuda":
            require_gpu()
        return {"available": True, "precisions": list(engine_class(name).precisions()), "reason": None}
    except UsageError as error:
        return {"available": False, "precisions": [], "reason": str(error)}
