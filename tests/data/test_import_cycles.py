import ast
from graphlib import TopologicalSorter
from pathlib import Path

import deeppre.data

ROOT = Path(deeppre.data.__file__).parent
MODULES = {
    ".".join(path.relative_to(ROOT.parents[1]).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


def imported(node):
    """Within functions too, but not for type checking alone."""
    if isinstance(node, ast.ImportFrom):
        for alias in node.names:
            yield name if (name := f"{node.module}.{alias.name}") in MODULES else node.module
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported(child)


def test_the_modules_of_data_import_one_way():
    imports = {name: set(imported(ast.parse(path.read_text("utf-8")))) for name, path in MODULES.items()}
    order = list(TopologicalSorter(imports).static_order())  # which raises CycleError
    assert order.index("deeppre.data.dataset") < order.index("deeppre.data.readers")
