"""The manual: its examples run, its links lead somewhere, and it names every option."""

import copy
import doctest
import functools
import gzip
import inspect
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import sysconfig
import warnings
from dataclasses import replace
from importlib import import_module
from itertools import pairwise
from pathlib import Path

import click
import h5py
import matplotlib.pyplot as plt
import numpy as np
import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt
from scipy.io import savemat
from sklearn.base import BaseEstimator
from sklearn.datasets import load_digits

import deeppre
from deeppre.cli import main
from deeppre.data import photo_patches
from deeppre.data.patches.sources import cut_patches
from deeppre.experiments import ablation, loading, sweeps
from deeppre.inference.partition import annealed_log_partition
from deeppre.inference.sampling import sample_rows
from deeppre.training.task import Task

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "data/README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUN = ("deeppre", "mpiexec")
ONLY_READ = ("pip", "make", "python")  # installing and benchmarks
HDF5_GROUPS = ("layer1/", "layer2/", "arrays/")  # they look like folders
MOST_STEPS, MOST_GIBBS_STEPS, MOST_PATCHES = 5, 100, 600
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def tokens(page):
    """The page's blocks, each followed by the pieces of its text."""
    blocks = MarkdownIt().enable("table").parse(page.read_text("utf-8"))
    return [token for block in blocks for token in (block, *(block.children or ()))]


def examples(page):
    """The language and the text of each code block. One without a language is shell if it starts like it."""
    for block in tokens(page):
        if block.type == "fence":
            yield block.info or ("sh" if block.content.split()[0] in RUN + ONLY_READ else "text"), block.content


def commands(script):
    return filter(None, (shlex.split(line, comments=True) for line in script.replace("\\\n", " ").splitlines()))


@functools.cache
def modules_with(text):
    sources = (path for path in sorted((ROOT / "deeppre").rglob("*.py")) if text in path.read_text("utf-8"))
    names = (".".join(path.relative_to(ROOT).with_suffix("").parts) for path in sources)
    return [import_module(name.removesuffix(".__init__")) for name in names]


def write_idx(path, values):
    sizes = np.array(values.shape, ">u4")
    path.write_bytes(gzip.compress(bytes([0, 0, 8, values.ndim]) + sizes.tobytes() + values.tobytes(), 1))


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    """Small files in place of those that the examples take the reader to have."""
    folder, random = tmp_path_factory.mktemp("stand-ins"), np.random.default_rng(0)
    with np.load(ROOT / "data/mnist-500.npz") as mnist:
        images, labels = mnist["images"], mnist["labels"]
    arrays = dict(zip(("digits", "labels"), load_digits(return_X_y=True), strict=True))
    arrays |= dict.fromkeys(("mnist", "test", "part1"), images) | {"patterns": random.random((100, 41))}
    arrays["activations"] = np.random.default_rng(0).standard_normal((4, 16, 768)).astype(np.float16)
    arrays["tokens"] = np.arange(64).reshape(4, 16).astype(str)
    for name, values in arrays.items():
        np.save(folder / f"{name}.npy", values)
    np.savez(folder / "part2.npz", images)
    np.savez(folder / "characters.npz", images=images[:, 2:26, 6:22] > 127, labels=labels)
    savemat(folder / "data_batch_1.mat", {"data": random.integers(256, size=(20, 3072), dtype=np.uint8)})
    with h5py.File(folder / "digits.h5", "w") as file:
        file["train/images"], file["train/labels"] = images, labels
    for part in "train", "t10k":
        write_idx(folder / f"{part}-images-idx3-ubyte.gz", images)
        write_idx(folder / f"{part}-labels-idx1-ubyte.gz", labels)
    connections = "".join(
        f"{n % 7},{('tcp', 'udp')[n % 2]},{','.join(map(str, row))},{('normal', 'neptune')[n % 3 == 0]},{n % 21}\n"
        for n, row in enumerate(random.random((200, 39)).round(2))
    )
    for name in "kdd", "kdd-train", "kdd-test":
        (folder / f"{name}.csv.gz").write_bytes(gzip.compress(connections.encode()))
    letters = random.choice(list("ACDEFGHIK-"), (60, 12))
    (folder / "family.fasta").write_text("".join(f">{n}\n{''.join(row)}\n" for n, row in enumerate(letters)))
    (folder / "photos").mkdir()
    for name in "camera.png", "text.png":
        shutil.copy(ROOT / "deeppre/data/photos" / name, folder / "photos")
    deeppre.patches(folder / "photos", count=MOST_PATCHES, random_state=0, out=folder / "patches.h5")
    for name, data in {"stack.h5": "patches.h5", "mnist.h5": "mnist.npy"}.items():
        deeppre.Stack([None, 16, 9], max_steps=MOST_STEPS, engine="reference").fit(folder / data).save(folder / name)
    return folder


@pytest.fixture
def provide(stand_ins, tmp_path, monkeypatch):
    """Moves to a new folder. The function that it gives brings in the stand-ins that an example reads."""
    for name in "data", "configs":
        shutil.copytree(ROOT / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)

    def provide(example):
        read = re.sub(r"(--out |out=|save\()\S+", "", example)
        for name in set(re.findall(r"[\w.-]+", read)) & set(os.listdir(stand_ins)) - set(os.listdir()):
            (shutil.copytree if (stand_ins / name).is_dir() else shutil.copy)(stand_ins / name, name)

    with warnings.catch_warnings():  # an example changes the filters
        yield provide
    plt.close("all")


@pytest.fixture
def less_work(monkeypatch):
    """Examples keep their flags and layers, but take few steps on one thread, cut few patches, and time small jobs."""

    def cut_fewer(cut, *arguments, **keywords):
        call = inspect.signature(cut).bind(*arguments, **keywords)
        if options := call.arguments.get("options"):
            call.arguments["options"] = copy.copy(options)
            call.arguments["options"].count = min(options.count or MOST_PATCHES, MOST_PATCHES)
        else:
            call.arguments["count"] = min(call.arguments["count"], MOST_PATCHES)
        return cut(*call.args, **call.kwargs)

    def shorter_chains(run, name, *arguments, **keywords):
        call = inspect.signature(run).bind(*arguments, **keywords)
        call.arguments[name] = min(call.arguments[name], MOST_GIBBS_STEPS)
        return run(*call.args, **call.kwargs)

    def shorter_task(task, n_steps, make=Task.__init__, **fields):
        make(task, n_steps=min(n_steps, MOST_STEPS), **fields)

    monkeypatch.setattr(Task, "__init__", shorter_task)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    for cut in cut_patches, photo_patches:
        for module in modules_with(cut.__name__):  # all are imported first, or one would keep the cap
            monkeypatch.setattr(module, cut.__name__, functools.partial(cut_fewer, cut), raising=False)
    for run, name in (sample_rows, "n_steps"), (annealed_log_partition, "n_temperatures"):
        for module in modules_with(run.__name__):
            monkeypatch.setattr(module, run.__name__, functools.partial(shorter_chains, run, name), raising=False)
    monkeypatch.setattr("deeppre.cli.rows.HELD_OUT", MOST_PATCHES // 10)
    monkeypatch.setattr(ablation, "LAYERS", (64, 16))
    monkeypatch.setattr(ablation, "SMALL", (32, MOST_STEPS, 10.0))
    monkeypatch.setattr(ablation, "HELD_OUT", MOST_PATCHES // 10)
    monkeypatch.setattr(ablation, "OPENMP_SPIN_SECONDS", 0)
    monkeypatch.setattr(ablation, "ROUNDS", 1)
    monkeypatch.setattr(loading, "WINDOW_VALUES", 2**14)
    monkeypatch.setattr(sweeps, "NETWORKS", ((64, 16), (64, 32)))
    monkeypatch.setattr(sweeps, "SMALL", replace(sweeps.SMALL, network=(64, 16), data_rows=(1000, 2000), rows=1000))
    monkeypatch.setattr(sweeps, "BATCH_SIZES", (200, 1000))


def run_command(words):
    assert words[0] in RUN + ONLY_READ, f"{shlex.join(words)} is of no known kind"
    if words[0] == "deeppre" and "cuda" not in words:
        result = CliRunner().invoke(main, words[1:], catch_exceptions=False)
        assert result.exit_code == 0, f"{shlex.join(words)}\n{result.output}"
    elif words[0] == "mpiexec":
        path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
        environment = os.environ | {"PATH": path, "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1"}
        result = subprocess.run(words, env=environment, capture_output=True, text=True, timeout=300)
        assert result.returncode == 0, f"{shlex.join(words)}\n{result.stderr}"


def run_page(page, provide):
    """Each block in turn. Python's names and the folder's files carry over."""
    names = {}
    for language, text in examples(page):
        assert language in ("sh", "python", "toml", "text", "diff")
        if language == "sh" and "#SBATCH" in text:  # tests/ranks/under_slurm.sh runs it
            subprocess.run(["bash", "-n"], input=text, text=True, check=True)
        elif language == "sh":
            for words in commands(text):
                provide(" ".join(words))
                run_command(words)
        elif language == "toml":
            provide(text)
            Path("example.toml").write_text(text, "utf-8")
            run_command(["deeppre", "pretrain", "--config", "example.toml"])
        elif language == "python":
            provide(text)
            code = compile(text, f"an example of {page.name}", "exec")
            if text.startswith("# mpiexec"):
                words = shlex.split(text.splitlines()[0])[1:]
                Path(words[-1]).write_text(text, "utf-8")
                run_command(words)
            elif 'engine="cuda"' not in text:
                if re.search(r"^import torch", text, re.M):
                    pytest.importorskip("torch")
                exec(code, names)


@every_page
def test_examples_run(page, provide, less_work):
    run_page(page, provide)


@pytest.mark.parametrize(
    "block",
    [
        "sh\ndeeppre pretrain absent.npy",
        "\ndeeppre doctor --absent",
        "sh\nabsent",
        "toml\nabsent = 1",
        "python\nabsent",
    ],
)
def test_a_wrong_example_fails(block, provide):
    Path("wrong.md").write_text(f"```{block}\n```\n", "utf-8")
    with pytest.raises((AssertionError, NameError), match="absent"):
        run_page(Path("wrong.md"), provide)


@pytest.mark.parametrize("module", modules_with(">>> "), ids=lambda module: module.__name__)
def test_docstring_examples_give_what_they_show(module, provide):
    provide(inspect.getsource(module))
    failed, attempted = doctest.testmod(module, extraglobs={"deeppre": deeppre})
    assert attempted and not failed


def test_the_examples_of_extending_work(tmp_path):
    """Their diffs are applied to a copy of the package."""
    shutil.copytree(ROOT / "deeppre", tmp_path / "deeppre")
    diffs = "".join(text for language, text in examples(ROOT / "docs/extending.md") if language == "diff")
    for change in diffs.split("+++ ")[1:]:
        name, *lines = change.splitlines()
        before, after = ("\n".join(line[1:] for line in lines if line[0] != other) for other in "+-")
        if before:
            source = (tmp_path / name).read_text("utf-8")
            assert source.count(before) == 1
            (tmp_path / name).write_text(source.replace(before, after), "utf-8")
        else:
            assert len(lines) < 80
            (tmp_path / name).write_text(f"{after}\n", "utf-8")
    tests = [ROOT / "tests/extension_checks.py", ROOT / "tests/estimators/test_every_model.py"]
    chosen = "extension or (relu and not RBM and not Backprop)"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests, "-k", chosen]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True)
    assert done.returncode == 0, done.stdout.decode()


def flags_of(command):
    return [{*flag.opts, *flag.secondary_opts} for flag in command.params if isinstance(flag, click.Option)]


@every_page
def test_commands_that_are_only_mentioned_have_their_flags(page):
    lines = [token.content for token in tokens(page) if token.type == "code_inline"]
    lines += [" ".join(words) for language, text in examples(page) if language == "sh" for words in commands(text)]
    for line in lines:
        if found := re.search(r"(?:^|\s)deeppre ([a-z].*)", line):
            command, words = main, found[1].split()
            while isinstance(command, click.Group) and words:
                command = command.get_command(None, words.pop(0))
                assert command, line
            assert set(re.findall(r"--[\w-]+", found[1])) <= {"--help"}.union(*flags_of(command)), line
        elif found := re.search(r"python (benchmarks/\S+)(.*)", line):
            script = (ROOT / found[1]).read_text("utf-8") + (ROOT / "benchmarks/harness.py").read_text("utf-8")
            assert all(re.search(rf'["/]{flag}["/]', script) for flag in re.findall(r"--[\w-]+", found[2])), line


@functools.cache
def source_paths():
    paths = (path for folder in ("benchmarks", "configs", "deeppre", "tests") for path in (ROOT / folder).rglob("*"))
    return [f"/{path.relative_to(ROOT).as_posix()}{'/' * path.is_dir()}" for path in paths] + ["/pyproject.toml"]


def missing_sources(page):
    """Pages leave out the first folders of a path. In examples, a name with no folder is a file of the reader's."""
    named = re.findall(r"(?<![\w./-])(?:[\w-]+/)+[\w-]+\.(?:py|toml|sh)\b", page.read_text("utf-8"))
    spans = (token.content for token in tokens(page) if token.type == "code_inline")
    named += [span for span in spans if re.fullmatch(r"[\w-]+\.py|(?:[\w-]+/)+", span) and span not in HDF5_GROUPS]
    named = [name for name in named if name != "deeppre/models/relu.py"]  # which the page on extending adds
    return [name for name in named if not any(f"/{name}" in path for path in source_paths())]


@every_page
def test_named_source_files_exist(page):
    assert missing_sources(page) == []


def anchors(page):
    headings = [text.content for before, text in pairwise(tokens(page)) if before.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    targets = (token.attrs.get("href") or token.attrs.get("src") for token in tokens(page))
    return [target for target in targets if target and "://" not in target]


def dead_links(page):
    for link in links(page):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


@every_page
def test_links_lead_somewhere(page):
    assert list(dead_links(page)) == []


def test_wrong_paths_and_links_are_found(tmp_path):
    sources, targets = ["plan/rbm.py", "absent.py", "engines/absent/"], ["absent.md", "#absent", "page.md#absent"]
    spans = (f"`{name}`" for name in [*sources, "models/rbm.py", "team.py", "native/online/", "benchmarks/"])
    words = [*spans, *(f"[it]({target})" for target in [*targets, "page.md#a-title"])]
    (page := tmp_path / "page.md").write_text(f"# A title\n\n{' '.join(words)}", "utf-8")
    assert missing_sources(page) == sources and list(dead_links(page)) == targets


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")} <= set(links(ROOT / "README.md"))


def with_subcommands(command):
    return [command, *(each for inner in getattr(command, "commands", {}).values() for each in with_subcommands(inner))]


def test_every_command_flag_and_option_is_named():
    code = " ".join(token.content for page in PAGES for token in tokens(page) if token.type in ("code_inline", "fence"))
    classes = [each for name in deeppre.__all__ if inspect.isclass(each := getattr(deeppre, name))]
    wanted = [{name} for each in classes if issubclass(each, BaseEstimator) for name in each().get_params(deep=False)]
    wanted += [{command.name} for command in with_subcommands(main)[1:]]
    wanted += [spellings for command in with_subcommands(main) for spellings in flags_of(command)]
    named = set(re.findall(r"[\w-]+", code))
    assert sorted({min(spellings) for spellings in wanted if not spellings & named}) == []


def test_the_reference_is_what_the_declarations_give():
    written = runpy.run_path(ROOT / "docs/write_reference.py")["page"]()
    assert (ROOT / "docs/reference.md").read_text("utf-8") == written, "Run `make docs`."


def test_the_help_of_pretrain_has_every_flag_under_a_heading_and_the_common_ones_first():
    text = CliRunner().invoke(main, "pretrain --help").output
    assert re.search(r"Common options:\n +--layers", text) and text.count("\n  --") > 60
    assert re.findall(r"\n  (?:-h, )?(--[\w-]+)", text.partition("Other options:")[2]) == ["--pictures", "--help"]
