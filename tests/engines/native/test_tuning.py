"""Choosing threads by timing: the policy on simulated machines, and that switching changes no bit."""

import itertools
import random

import numpy as np
import pytest
from dictionaries import activations

from deeppre import RBM, SparseAutoencoder
from deeppre.engines.native import tuning
from deeppre.engines.native.tuning import ThreadTuner
from deeppre.training import trainer


class Machine:
    """A step has `work` seconds to share out, and `barrier` for each thread. One without a core stalls the rest."""

    def __init__(self, cores, work=1e-3, barrier=0.0, noise=0.0):
        self.cores, self.work, self.barrier, self.noise = cores, work, barrier, noise
        self.now, self.cpu, self.on_one_thread, self.random = 0.0, 0.0, 0.0, random.Random(0)
        self.CLOCK_MONOTONIC, self.clock_gettime, self.process_time = 0, lambda _: self.now, lambda: self.cpu

    def step_seconds(self, threads):
        return self.work / min(threads, self.cores) + self.barrier * threads + 0.01 * (threads > self.cores)

    def loss(self, tuner, seconds):
        """The time of as many steps as take so long at best, over that."""
        best, began = min(map(self.step_seconds, range(1, tuner.counts[-1] + 1))), self.now
        n_steps = round(seconds / best)
        tuner.run(n_steps, lambda threads: lambda steps, deadline: self.launch(threads, len(steps), deadline))
        return (self.now - began) / (n_steps * best)

    def launch(self, threads, count, deadline):
        each = self.step_seconds(threads)
        count = min(count, int((deadline / 1e9 - self.now) / each) + 2) if deadline else count
        self.now += count * each * (5 if self.random.random() < self.noise else 1)
        self.cpu += count * each * min(threads, self.cores)
        self.on_one_thread += count * each if threads == 1 else 0
        return count


@pytest.fixture
def machine(monkeypatch):
    return lambda *arguments, **more: monkeypatch.setattr(tuning, "time", made := Machine(*arguments, **more)) or made


@pytest.mark.parametrize(("cores", "work"), [(2, 1e-4), (2, 0.2), (64, 1e-2), (64, 5)])
def test_trials_cost_a_quiet_machine_little(machine, cores, work):
    assert machine(cores, work).loss(ThreadTuner(cores, cores), 20) < 1.015


def test_a_hiccup_does_not_drive_threads_away(machine):
    host = machine(2, noise=0.05)
    host.loss(ThreadTuner(2, 2), 60)
    assert host.on_one_thread < 0.05 * host.now


@pytest.mark.parametrize(("cores", "busy"), [(2, 1), (8, 1), (64, 1), (64, 30), (64, 62)])
def test_threads_give_way_to_neighbours_and_come_back(machine, cores, busy):
    host, tuner = machine(cores, 1e-2), ThreadTuner(cores, cores)
    host.loss(tuner, 5)
    host.cores -= busy
    assert host.loss(tuner, 20) < 1.35 and tuner.threads <= cores - busy  # rungs are up to a third apart
    host.cores += busy
    assert host.loss(tuner, 20) < 1.2 and tuner.threads >= 0.95 * cores


@pytest.mark.parametrize("first", [1, 64])
def test_a_wrong_first_guess_is_put_right(machine, first):
    host, tuner = machine(64, 1e-3, barrier=1e-5), ThreadTuner(first, 64)  # ten threads are best
    assert host.loss(tuner, 30) < 1.15 and 6 <= tuner.threads <= 15


def test_a_fixed_count_is_kept(machine):
    host, tuner = machine(1), ThreadTuner.fixed(2)
    assert host.loss(tuner, 1) > 10 and tuner.threads == 2


FITS = {
    "dense": lambda **more: SparseAutoencoder(96, batch_size=300, corruption=0.1, max_steps=60, **more),
    "online": lambda **more: RBM(300, batch_size=2, visible="gaussian", persistent=True, max_steps=200, **more),
    "sparse": lambda **more: SparseAutoencoder(256, top_k=4, batch_size=300, max_steps=60, **more),
}


@pytest.mark.parametrize("name", FITS)
def test_changing_threads_and_missing_deadlines_changes_no_bit(name, monkeypatch):
    rows, counts, bursts = np.tile(activations(1000), 4), itertools.cycle([3, 1, 4, 2]), []
    fixed = FITS[name](n_jobs=1, random_state=0).fit(rows)

    def restless(self, n_steps, prepare):
        first = 0
        while first < n_steps:
            threads, asked = min(next(counts), self.counts[-1]), range(first, min(n_steps, first + 2))
            done = prepare(threads)(asked, len(bursts) % 3 == 0)  # a deadline of 1 has long passed
            bursts.append((threads, done < len(asked)))
            first += done

    monkeypatch.setattr(ThreadTuner, "run", restless)
    monkeypatch.setattr(trainer, "thread_count", lambda _: 4)
    tuned = FITS[name](random_state=0).fit(rows)
    assert (tuned.engine_, tuned.precision_) == ("native", fixed.precision_)
    assert {1, 2} <= {threads for threads, was_cut in bursts if was_cut}
    np.testing.assert_array_equal(tuned.components_, fixed.components_)


def test_more_threads_than_cpus_are_not_started(monkeypatch):
    seen, run = set(), ThreadTuner.run
    monkeypatch.setattr(ThreadTuner, "run", lambda self, *more: seen.update(self.counts) or run(self, *more))
    monkeypatch.setattr(trainer, "available_cpus", lambda: 2)
    FITS["dense"](n_jobs=64).fit(activations(1000))
    assert seen == {1, 2}


def test_other_work_is_held_back_only_once_the_steps_have_given_up_threads():
    tuner = ThreadTuner(4, 8)
    assert tuner.within_load(8) == 8
    tuner.threads = 2
    assert (tuner.within_load(8), tuner.within_load(1)) == (2, 1)
