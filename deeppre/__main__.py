"""`python -m deeppre` is the `deeppre` command."""

from deeppre.cli import main

main(prog_name="deeppre")
