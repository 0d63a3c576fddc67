import base64
import io
import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from click.testing import CliRunner
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

import deeppre
from deeppre import RBM, SparseAutoencoder, Stack, StackClassifier, UsageError, visual
from deeppre.cli import main
from deeppre.visual.canvas import sheet

X, Y = (part[:120] for part in load_digits(return_X_y=True))
QUICK = {"engine": "reference", "max_steps": 100, "random_state": 0}
MARKUP = '<img src=x onerror="alert(1)">{{ 7 * 7 }}$'
pytestmark = pytest.mark.filterwarnings("ignore:.*learned nothing")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def stack():
    return Stack([64, 9, 4], **QUICK).fit(X).finetune(X, validation_fraction=0.2)


@pytest.fixture
def ax():
    return sheet(4, 4)[1][0]


def run(*words, status=0):
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.sources = set(), "", []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.text += text


def test_filters_are_the_weights_projected_down(stack, ax):
    first, second = stack.layers_
    np.testing.assert_allclose(visual.filters(stack, 2), second.components_ @ first.components_, atol=1e-4)
    picture = visual.plot_filters(stack, ax, count=4).images[0].get_array()
    unit = first.components_[1].reshape(8, 8)
    np.testing.assert_allclose(picture[:8, 9:, 0], 0.5 + unit / np.abs(unit).max() / 2, atol=1e-6)
    assert ax.get_title() == "Layer 1: 4 of 9 units"


@pytest.mark.parametrize(
    ("data", "shape"),
    [
        (X, (8, 8)),
        (X.reshape(-1, 4, 16), (4, 16)),
        (X[:, :48].reshape(-1, 4, 4, 3), (4, 4, 3)),
        (X[:, :16], (16,)),
        (pd.DataFrame(X).add_prefix("sensor"), (64,)),
    ],
)
def test_only_what_looks_like_an_image_is_drawn_as_one(data, shape):
    assert visual.shape_of(RBM(2, **QUICK | {"max_steps": 1}).fit(data)) == shape


def test_each_reconstruction_lies_below_its_sample(stack, ax):
    picture = visual.plot_reconstructions(stack, X[:12], ax).images[0].get_array()[..., 0]
    rebuilt = stack.inverse_transform(stack.transform(X[11:12])).reshape(8, 8)
    np.testing.assert_allclose(16 * picture[18:26, 9:17], X[11].reshape(8, 8), atol=1e-4)
    np.testing.assert_allclose(16 * picture[27:, 9:17], rebuilt.clip(0, 16), atol=1e-3)


def test_whitened_patches_are_shown_as_they_were_cut(ax):
    image = np.random.default_rng(0).integers(0, 256, (30, 30, 3), np.uint8)
    how = {"color": True, "whiten": True, "squash": False, "remove_mean": False, "random_state": 0}
    model = SparseAutoencoder(4, **QUICK).fit(deeppre.patches(image, 4, 500, **how))
    picture = visual.plot_reconstructions(model, image[None, :4, :4], ax).images[0].get_array()
    assert np.corrcoef(picture[:4].ravel(), image[:4, :4].ravel())[0, 1] > 0.9999


def test_curves_hold_every_stage_of_training(stack, ax):
    lines = {line.get_label(): line.get_ydata().tolist() for line in visual.plot_learning_curves(stack, ax).lines}
    assert lines == {
        **{f"layer {n}": [x["error"] for x in layer.history_] for n, layer in enumerate(stack.layers_, 1)},
        "whole network": [x["error"] for x in stack.finetuning_["history"]],
        "whole network, validation": [x["validation_error"] for x in stack.finetuning_["history"]],
    }


def test_the_histogram_is_that_of_the_codes(stack, ax):
    shares, edges, _ = visual.plot_activations(stack, X, ax, layer=1).patches[0].get_data()
    np.testing.assert_allclose(shares, np.histogram(stack.layers_[0].transform(X), edges)[0] / (120 * 9))


def test_the_map_keeps_each_row_with_its_label(ax):
    model = SparseAutoencoder(2, **QUICK).fit(X)
    dots = visual.plot_codes(model, X, Y, ax, count=40).collections[0]
    rows = np.abs(dots.get_offsets()[:, None] - model.transform(X)).sum(2).argmin(1)
    assert len(set(rows)) == 40 and np.unique(Y[rows])[dots.get_array().astype(int)].tolist() == Y[rows].tolist()
    assert [text.get_text() for text in ax.get_legend().texts] == list(map(str, np.unique(Y[rows])))


def test_of_many_classes_the_commonest_are_coloured(ax):
    model, labels = SparseAutoencoder(2, **QUICK).fit(X), np.array(["usual"] * 95 + [f"rare{n}" for n in range(25)])
    dots = visual.plot_codes(model, X, labels, ax).collections[0]
    names = [text.get_text() for text in ax.get_legend().texts]
    assert (names[0], names[-1], len(names)) == ("usual", "8 others", 19)
    assert np.bincount(dots.get_array().astype(int)).tolist() == [95, *[1] * 17, 8]


def test_the_map_is_of_the_principal_components_and_says_why_it_has_no_colours(stack, ax):
    points = visual.plot_codes(stack, X, ax=ax).collections[0].get_offsets()
    np.testing.assert_allclose(np.abs(points), np.abs(PCA(2).fit_transform(stack.transform(X))), atol=1e-4)
    assert "no labels" in ax.get_title()


def test_mistakes_are_named(stack, ax):
    classifier = StackClassifier(stack, **QUICK | {"max_steps": 1}).fit(X, Y)
    for draw, message in [
        (lambda: visual.plot_filters(stack, ax, layer=3), "from 1 to 2"),
        (lambda: visual.plot_filters(stack, ax, count=0), "count must be"),
        (lambda: visual.plot_filters(stack, ax, shape=(3, 3)), "has 64 values"),
        (lambda: visual.plot_filters("stack.h5", ax), "deeppre.load"),
        (lambda: visual.plot_codes(stack, X, Y[:5], ax), "Give one a row"),
        (lambda: visual.plot_codes(stack, X * np.nan, Y, ax), "NaN"),
        (lambda: visual.plot_reconstructions(classifier, X, ax), "no decoder"),
        (lambda: visual.plot_samples(classifier, ax), "generates no samples"),
    ]:
        with pytest.raises(UsageError, match=message):
            draw()


def test_pictures_beside_a_model_replace_only_their_own(stack):
    model = stack.layers_[0]
    Image.new("L", (2, 2)).save("m.1-filters.png")
    theirs, ours = Path("m.1-filters.png").read_bytes(), [Path("m.1-filters-2.png"), Path("m.1-curves.png")]
    assert visual.save_pictures(model, "m.1.h5") == visual.save_pictures(model, "m.1.h5") == ours
    assert Path("m.1-filters.png").read_bytes() == theirs
    assert visual.save_pictures(model, "m.1.h5", force=True)[0].read_bytes() == ours[0].read_bytes()


def test_the_report_is_self_contained_and_names_stay_text():
    table = pd.DataFrame({MARKUP: X[:, 20], "b": X[:, 30], "kind": np.where(Y < 5, "<script>", "&amp;")})
    table.to_csv("<i>.csv", index=False)
    with deeppre.open_data("<i>.csv", label="kind") as data:
        model = StackClassifier(Stack([2, 3], **QUICK), **QUICK).fit(data)
    model.save("<b>.h5")
    result = json.loads(run("report", "<b>.h5", "<i>.csv", "--json").stdout)
    assert result["accuracy"] == model.score("<i>.csv")
    page = Page(Path("report.html").read_text("utf-8"))
    assert all(name in page.text for name in (MARKUP, "<b>.h5", "<i>.csv", "&amp;, <script>"))
    assert not page.tags & {"script", "b", "i", "link"} and len(page.sources) == len(result["pictures"]) == 6
    for source in page.sources:
        picture = Image.open(io.BytesIO(base64.b64decode(source.removeprefix("data:image/png;base64,"))))
        assert np.asarray(picture.convert("L")).std() > 10
    assert "script" not in Page(model._repr_html_()).tags


def test_the_command_draws_filters_alone_and_replaces_nothing(stack):
    stack.save("m.h5")
    run("report", "m.h5", "--out", "f.png", "--shape", "4x16")
    assert Image.open("f.png").width > 500
    for words, message in [
        (["--out", "f.png"], "exists"),
        (["--out", "r.pdf"], ".html or .png"),
        (["--shape", "8,9"], "has 64 values"),
        (["--shape", "big"], "sides with commas"),
    ]:
        assert message in run("report", "m.h5", *words, status=2).stderr
    assert sorted(path.name for path in Path().iterdir()) == ["f.png", "m.h5"]


def test_inspect_knows_classifiers_fine_tuning_and_units(stack):
    StackClassifier(stack, **QUICK).fit(X, Y).save("c.h5")
    assert all(words in run("inspect", "c.h5").stdout for words in ("softmax", "0, 1, 2", "100 steps on reference"))
    stack.save("s.h5")
    facts = json.loads(run("inspect", "s.h5", "--json").stdout)
    assert facts["whole_network"]["steps"] == 100 and all(layer["finetuned"] for layer in facts["layers"])
    SparseAutoencoder(6, top_k=2, **QUICK).fit(X).save("k.h5")
    assert ", top 2" in run("inspect", "k.h5").stdout


def test_only_a_fitted_model_has_a_card(stack):
    assert "data:image/png" in stack._repr_mimebundle_()["text/html"]
    assert "data:image/png" not in Stack()._repr_mimebundle_()["text/html"]
    with sklearn.config_context(display="text"):
        assert list(stack._repr_mimebundle_()) == ["text/plain"]


def test_a_model_without_layers_is_described_but_not_drawn_or_exported():
    model = deeppre.GSNClassifier(random_state=0).fit(X, Y)
    model.save("g.h5")
    np.savez("d.npz", x=X, y=Y)
    assert "share of cells filled" in run("inspect", "g.h5").stdout
    assert json.loads(run("inspect", "g.h5", "--json").stdout)["training_rows"] == len(X)
    result = json.loads(run("report", "g.h5", "d.npz", "--label", "y", "--json").stdout)
    assert result["pictures"] == ["Confusion matrix of 120 rows"] and result["accuracy"] == model.score(X, Y)
    assert "no layers" in run("report", "g.h5", "--out", "f.png", status=2).stderr
    assert "no weights" in run("export", "g.h5", status=2).stderr
    assert visual.save_pictures(model, "g.h5") == [] and "pyramids" in model._repr_html_()


def test_samples_are_the_models_own(ax):
    model, how = RBM(4, **QUICK).fit(X), {"n_steps": 2, "means": True, "random_state": 1}
    picture = visual.plot_samples(model, ax, count=4, **how).images[0].get_array()
    np.testing.assert_array_equal(picture, visual.mosaic(model.sample(4, **how), (8, 8)))
