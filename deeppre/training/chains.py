"""What an RBM's chains do between two updates, where that is too much for one graph: long runs, and tempering."""

from dataclasses import replace

import numpy as np

from deeppre.engines.base import Steps
from deeppre.inference.tempering import exchange
from deeppre.models.gibbs import Sweeps
from deeppre.models.rbm import CHAIN_STARTS, CHAIN_WEIGHTS, CHAINS, REPLICAS
from deeppre.training.task import Inputs
from deeppre.training.trainer import Trainer

SEED_OFFSET = 2**31  # keeps their random numbers apart from the updates'


def advance_chains(trainer: Trainer, sweeps: Sweeps, inputs: Inputs, order: np.ndarray, update: Steps) -> None:
    """Before this one `update`, whose batch is the rows `order` of the inputs."""
    session, first = trainer.session, update.first * (sweeps.count + 1)

    def run(plan: str, number: int, count: int = 1) -> None:
        steps = replace(update, first=number, seed=update.seed + SEED_OFFSET)
        session.run(plan, {}, np.zeros(count, np.int64), steps)

    if sweeps.starts_at_data:  # a short batch is repeated
        starts = np.resize(order, session.shape_of(CHAINS.attr)[0])
        session.write(CHAIN_STARTS.attr, trainer.task.scaling.apply(inputs["data"][starts]))
        if "labels" in inputs:
            session.write(CHAIN_WEIGHTS.attr, inputs["labels"][starts, 0])
        run("start", first + sweeps.count)
    if sweeps.n_temperatures == 1:
        run("sweep", first, sweeps.count)
        return
    for number in range(update.first * sweeps.count, (update.first + 1) * sweeps.count):
        run("sweep", number)
        coldest = exchange(session, sweeps.n_temperatures, number, update.seed)
    session.write(CHAINS.attr, session.read(REPLICAS.attr)[coldest])
