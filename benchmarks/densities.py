"""RBMs as densities: the honesty of annealing, likelihoods on MNIST, and samples of an alignment beside `rbms`."""

import itertools
import tempfile
import time
import tomllib
from pathlib import Path

import click
import numpy as np
from harness import print_table, set_environment

import deeppre
from deeppre.options import options_of

CONFIGS = Path(__file__).parents[1] / "configs"
PUBLISHED_LOG_PARTITION = 451.28
HIDDEN, SAMPLES, SAMPLING_STEPS = 100, 20_000, 1000  # for the alignment


def configured(name):
    names = {option.flag: name for name, option in options_of(deeppre.Stack).items()}
    config = tomllib.loads((CONFIGS / name).read_text())
    options = {names[key]: value for key, value in config.items() if key in names and key not in ("layers", "model")}
    return deeppre.RBM(config["layers"][1], random_state=0, **options)


def fitted(model, rows):
    began = time.perf_counter()
    return model.fit(rows), time.perf_counter() - began


@click.group(help=__doc__)
def main():
    set_environment(dict.fromkeys(["MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"], str(2**32 - 1)))


@main.command()
@click.argument("weights")
def annealing(weights):
    """WEIGHTS is an .npz of Salakhutdinov and Murray's CD-25 RBM, under the names of `from_weights`."""
    model, began = deeppre.RBM.from_weights(**np.load(weights)), time.perf_counter()
    estimates, errors = np.transpose([model.log_partition(return_error=True, random_state=n) for n in range(20)])
    gaps = np.abs(estimates - PUBLISHED_LOG_PARTITION)
    click.echo(
        f"mean {estimates.mean():.2f}, deviation {estimates.std():.2f}, mean gap {gaps.mean():.2f}, median error "
        f"{np.median(errors):.2f}; {(gaps < 3 * errors).sum()} of 20 within three errors; "
        f"{(time.perf_counter() - began) / 20:.1f} s each"
    )


@main.command()
@click.argument("data", nargs=-1)
def exact(data):
    """Annealing against the exact sum, for RBMs of 18 units on each file of DATA, trained in three ways."""
    ways = {
        "CD": {},
        "PCD": {"persistent": True},
        "long CD": {"optimizer": "sgd", "max_steps": 30_000, "weight_decay": 0},
    }
    table = []
    for path, (way, options) in itertools.product(data, ways.items()):
        cut = {"binarize": 0.5} if "ubyte" in path else {}
        model = deeppre.RBM(18, random_state=0, **options, **cut).fit(path)
        runs = [model.log_partition("ais", return_error=True, random_state=seed) for seed in range(10)]
        gaps = np.abs([estimate - model.log_partition() for estimate, _ in runs])
        covered = (gaps < 3 * np.array(runs)[:, 1] + 0.01).sum()
        table.append((Path(path).name, way, covered, f"{gaps.max():.2f}"))
    print_table(["data", "trained by", "of 10 within three errors", "largest gap"], table)


@main.command()
@click.argument("folder")
@click.argument("weights")
def mnist(folder, weights):
    """FOLDER holds MNIST's IDX files, and WEIGHTS is as for annealing."""
    random, parts = np.random.default_rng(0), ("train", "t10k")
    pixels = (np.asarray(deeppre.open_data(Path(folder, f"{part}-images-idx3-ubyte.gz"))) for part in parts)
    grey, grey_test = (each / np.float32(255) for each in pixels)
    train, test = (random.random(each.shape) < each for each in (grey, grey_test))
    published = deeppre.RBM.from_weights(**np.load(weights))
    by_columns = test.reshape(-1, 28, 28).swapaxes(1, 2).reshape(-1, 784)  # as MATLAB stores them
    table = [("published CD-25", "", f"{published.log_likelihood(by_columns, PUBLISHED_LOG_PARTITION).mean():.2f}", "")]
    runs = {f"persistent=True, seed {n}": (deeppre.RBM(500, persistent=True, random_state=n), train) for n in range(3)}
    runs["mnist-density.toml"] = configured("mnist-density.toml"), train
    draws = np.concatenate([train, *(random.random(grey.shape) < grey for _ in range(3))])
    runs["the same, on four draws of the pixels"] = configured("mnist-density.toml"), draws
    for name, (model, rows) in runs.items():
        model, seconds = fitted(model, rows)
        log_partition, error = model.log_partition(return_error=True, n_chains=256, n_temperatures=20_000)
        likelihood = model.log_likelihood(test, log_partition).mean()
        table.append((name, f"{seconds:.0f}", f"{likelihood:.2f}", f"{error:.2f}"))
    print_table(["RBM", "seconds", "test log-likelihood", "error"], table)


def trained_by_rbms(codes, rate, gibbs_steps, n_chains, budget):
    """Its own update, on all the rows, for so many seconds. Its command would also write a file at every step."""
    import torch
    from rbms.dataset.dataset_class import RBMDataset
    from rbms.potts_bernoulli.classes import PBRBM
    from rbms.potts_bernoulli.utils import ensure_zero_sum_gauge
    from rbms.training.pcd import fit_batch_pcd

    torch.manual_seed(0)
    ones, kind = np.ones(len(codes)), {"device": "cpu", "dtype": torch.float32}
    data = RBMDataset(codes, ones, ones, ones, tempfile.gettempdir(), is_binary=False, **kind)
    model = PBRBM.init_parameters(HIDDEN, data, **kind)
    chains, _ = model.init_chains(n_chains), model.init_grad()
    optimizer, began, updates = torch.optim.SGD(model.parameters(), lr=rate, maximize=True), time.perf_counter(), 0
    with torch.no_grad():
        while time.perf_counter() - began < budget:
            rows = torch.randperm(len(codes))[:n_chains]
            optimizer.zero_grad(set_to_none=False)
            chains, _ = fit_batch_pcd((data.data[rows], data.weights[rows]), chains, model, gibbs_steps, 1.0)
            optimizer.step()
            ensure_zero_sum_gauge(model)
            updates += 1
    arrays = model.weight_matrix.reshape(-1, HIDDEN).T, model.hbias, model.vbias.ravel()
    return deeppre.RBM.from_weights(*arrays, visible="softmax", n_states=model.vbias.shape[1]), updates


@main.command()
@click.argument("fasta")
@click.option("--seconds", default=150, help="That each setting of rbms trains for.")
def alignment(fasta, seconds):
    """Needs `pip install rbms`. All the models are sampled in the same way, by deeppre."""
    data = deeppre.open_data(fasta)
    rows, n_states = np.asarray(data), len(data.encoding.alphabet)
    sites = np.arange(rows.shape[1]) // n_states

    def covariances(values):
        return np.cov(values.T.astype(np.float32))[sites[:, None] < sites]

    def judged(model):
        samples = model.sample(SAMPLES, n_steps=SAMPLING_STEPS, random_state=0)
        valid = (samples.reshape(SAMPLES, -1, n_states).sum(2) == 1).all(1).mean()
        return f"{np.corrcoef(covariances(rows), covariances(samples))[0, 1]:.4f}", f"{valid:.0%}"

    table, codes = [], rows.reshape(len(rows), -1, n_states).argmax(2)
    models = {"persistent=True": deeppre.RBM(HIDDEN, persistent=True, random_state=0)}
    for name, model in (models | {"alignment.toml": configured("alignment.toml")}).items():
        model, took = fitted(model, fasta)
        table.append((f"deeppre, {name}", model.n_steps_, f"{took:.1f}", *judged(model)))
    for rate, gibbs_steps, n_chains in (0.01, 100, 2000), (0.1, 5, 500):  # its defaults, and a tuned setting
        model, updates = trained_by_rbms(codes, rate, gibbs_steps, n_chains, seconds)
        table.append((f"rbms, rate {rate}, PCD-{gibbs_steps}, {n_chains} chains", updates, seconds, *judged(model)))
    print_table(["trained by", "updates", "seconds", "correlation of covariances", "valid samples"], table)


if __name__ == "__main__":
    main()
