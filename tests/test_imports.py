"""The package's folders import one way."""

import re
import subprocess
import sys
from pathlib import Path

import deeppre

TOP_DOWN = ["cli", "experiments", "visual", "estimators", "store", "gsn", "training"]
TOP_DOWN += ["inference", "parallel", "models", "data", "options", "engines", "plan"]
JUPYTER = ("estimators/base.py", "visual")  # it asks the model itself for a picture


def test_no_folder_imports_one_above_it():
    root = Path(deeppre.__file__).parent
    imports = [
        (str(path.relative_to(root)), depth, TOP_DOWN.index(name))
        for depth, folder in enumerate(TOP_DOWN)
        for path in (root / folder).rglob("*.py")
        for name in re.findall(r"^\s*(?:from|import) deeppre(?:\.| import )(\w+)", path.read_text("utf-8"), re.M)
        if name in TOP_DOWN
    ]
    assert imports
    assert [(file, TOP_DOWN[target]) for file, depth, target in imports if target < depth] == [JUPYTER]


def test_training_loads_nothing_that_only_pictures_and_exports_need():
    code = "import sys, deeppre.cli; deeppre.Stack; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "deeppre.training.minibatch" in loaded
    assert not {"matplotlib", "jinja2", "onnx", "IPython"}.intersection(loaded)
