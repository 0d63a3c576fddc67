"""`deeppre inspect`: say what a model file or a data file holds."""

from typing import Any

import click

from deeppre.cli import flags
from deeppre.errors import UsageError


@click.command()
@click.argument("files", nargs=-1, required=True)
@flags.reading
@flags.as_json
def inspect(files: tuple[str, ...], reading: dict[str, Any], as_json: bool) -> None:
    """Describe a model file, or data files as one set."""
    from deeppre.cli.describing import describe_data, describe_images, describe_model
    from deeppre.store.model_file import is_model

    if len(files) == 1 and reading["key"] is None and is_model(files[0]):
        describe_model(files[0], as_json)
        return
    try:
        describe_data(files, reading, as_json)
    except UsageError:
        if not describe_images(files, as_json):
            raise
