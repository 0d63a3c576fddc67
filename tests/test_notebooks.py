"""The notebooks run, at a small size, in a real kernel; and what a fit shows there."""

from pathlib import Path

import pytest

nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
NOTEBOOKS = Path(__file__).parents[1] / "notebooks"
# Each notebook's small size, and how many figures it draws.
SMALL = {
    "1-edges": ("SIDE, PATCHES, UNITS, STEPS = 8, 1000, 9, 40", 2),
    "2-digits": ("UNITS, STEPS, DRAWS, MAPPED = [16, 8], 100, 1, 40", 4),
    "3-ablation": ("LAYERS, BATCH_SIZE, STEPS, RUNGS = [64, 16], 32, 3, ['native', 'native-int8']", 1),
}
DOWNLOADING = {"4-dictionary"}  # a model from the Hugging Face Hub, so the tests do not run it


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs cells with no variables left from before, and gives their outputs. One kernel spares the imports."""
    folder = tmp_path_factory.mktemp("notebooks")
    client = nbclient.NotebookClient(nbformat.v4.new_notebook(), timeout=300, kernel_name="python3")

    def run(cells):
        client.nb.cells = [nbformat.v4.new_code_cell("%reset -f"), *cells]
        client.reset_execution_trackers()
        for place, cell in enumerate(client.nb.cells):
            client.execute_cell(cell, place)
        assert not list(folder.iterdir())
        return [output for cell in client.nb.cells for output in cell.get("outputs", [])]

    with client.setup_kernel(cwd=str(folder)):
        yield run


def pages(outputs):
    return [output.data["text/html"] for output in outputs if "text/html" in output.get("data", {})]


@pytest.mark.parametrize("name", sorted({path.stem for path in NOTEBOOKS.glob("*.ipynb")} - DOWNLOADING))
def test_a_notebook_runs_and_draws(run, name):
    cells, (size, figures) = nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4).cells, SMALL[name]
    (parameters,) = (cell for cell in cells if "parameters" in cell.metadata.get("tags", ()))
    assert size.split("=")[0] in parameters.source
    parameters.source = size
    assert sum("image/png" in output.get("data", {}) for output in run(cells)) == figures


def test_fit_shows_a_bar_and_the_model_its_filters(run):
    start = "import deeppre, numpy; X = numpy.eye(64); model = deeppre.RBM(4, max_steps=5, engine='reference'); "

    def shown(code):
        return pages(run([nbformat.v4.new_code_cell(start + code)]))

    bar, card = shown("model.set_params(verbose=1).fit(X)")
    assert '<progress value="5" max="5">' in bar and "data:image/png" in card
    assert shown("model.fit(X);") == []
    slow = "import time; model.set_params(callback=lambda _: time.sleep(0.4), batch_size=64).fit(X);"
    assert shown(slow) == [""]  # a bar came unasked, and went


@pytest.mark.parametrize("name", ["1-edges", "2-digits"])
def test_a_lesson_can_be_read_without_running_it(name):
    cells = nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4).cells
    stored = [output for cell in cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in stored) == SMALL[name][1]
    assert not any(output.get("name") == "stderr" for output in stored)
