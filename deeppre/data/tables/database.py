"""A DuckDB connection that loads no extension and sees no path of the user's."""

import glob
import os
import sys
import tempfile
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

from deeppre.cpus import available_cpus


class Database(ExitStack):
    """The connection and a scratch folder, made when first needed and gone on leaving the `with` block."""

    @cached_property
    def scratch(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="deeppre-")))

    @cached_property
    def connection(self) -> Any:
        import duckdb

        settings: dict = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "enable_external_file_cache": False,
            "temp_directory": str(self.scratch),
            "threads": available_cpus(),
        }
        connection = self.enter_context(duckdb.connect(config=settings))
        connection.execute("SET enable_progress_bar = false")
        return connection

    def new_file(self) -> Path:
        """An empty file. Where the system allows it has no name, so that even a killed process leaves no copy."""
        descriptor, name = tempfile.mkstemp(dir=self.scratch)
        self.callback(os.close, descriptor)
        if sys.platform != "linux":  # Elsewhere /dev/fd shares one position among all who open it.
            return Path(name)
        os.unlink(name)
        return Path(f"/dev/fd/{descriptor}")

    def address(self, path: Path) -> str:
        """A name for `path` that DuckDB cannot take for a URL, a pattern or a partition."""
        if os.name == "posix":
            return f"/dev/fd/{self.enter_context(path.open('rb')).fileno()}"
        return glob.escape(str(path.resolve()))


def cause(error: Exception | None) -> str:
    """The first line of a DuckDB error, without its advice about SQL."""
    return str(error).partition("\n")[0]
