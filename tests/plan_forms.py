"""Small programs, one for each form that a plan may take beyond a layer's step, and a way to run them."""

import numpy as np

from deeppre.engines.base import Job, Steps
from deeppre.plan.graph import ROWS, batch, exp, log, output, setting, sigmoid, uniform, variable
from deeppre.plan.precision import Probe, training_programs, with_precision
from deeppre.plan.stages import cut

data, result = batch("data", "visible"), output("result", "hidden")
weights, decoder = variable("weights", ("visible", "hidden")), variable("decoder", ("hidden", "visible"))
kept, chains = variable("kept", (ROWS, "hidden")), variable("chains", ("chains", "visible"))
K, RATE = setting("k"), setting("learning_rate")


def selection():
    """The threshold of the caller's own rows, and what passes it."""
    x = batch("data", "hidden")
    threshold = x.kth_largest(K).T
    return {output("threshold", "one"): threshold, result: 1 - (x < threshold)}


def top_k_step():
    x = data.within(0, 1)
    h = sigmoid(x @ weights)
    code = (h * (1 - (h < h.kth_largest(K).T))).within(0, 1)
    z = sigmoid(code @ decoder)
    error = (z - x) * (z - z * z)
    back = (error @ decoder.T) * (code - code * code)
    return {weights: weights - RATE * (x.T @ back), decoder: decoder - RATE * (code.T @ error)}, Probe(x, z)


def softmax_step():
    logits = data @ weights
    shifted = logits - logits.max(1).T
    total = exp(shifted).sum(1).T
    wanted = abs(batch("labels", "one").sum(1).T - variable("classes", (None, "hidden"))) < 0.5
    loss = variable("loss", (None, "hidden"))
    return {
        weights: weights - RATE * (data.T @ (exp(shifted) / total - wanted)),
        loss: loss + (wanted * (log(total) - shifted)).sum(0),
    }


def gibbs_step():
    """It has no input."""
    h = sigmoid(chains @ weights)
    v = sigmoid((uniform(h, 0) < h) @ weights.T)
    visits = variable("visits", (None, "chains"))
    return {chains: uniform(v, 1) < v, visits: visits + v.sum(1)}


def persistent_step():
    change = data.T @ sigmoid(data @ weights) - chains.T @ sigmoid(chains @ weights)
    return {**gibbs_step(), weights: weights + RATE * change}


def forward_and_backward():
    """Two programs that hand a batch's rows from one to the other in variables."""
    h, peaks = sigmoid(data @ weights), variable("peaks", (None, ROWS))
    return {"forward": {kept: h, peaks: h.max(1)}, "backward": {weights: data.T @ (kept / peaks.T), result: kept}}


def top_k_programs(precision, unsigned_left):
    return training_programs(*top_k_step(), precision, unsigned_left)


def begin(engine, precision, programs, batch_size, threads=1, **sizes):
    """A session with random weights. Products that are still in float32 are given the precision, unless it is int8."""
    if precision != "int8":
        programs = {name: with_precision(program, precision) for name, program in programs.items()}
    plans = {name: cut(program) for name, program in programs.items()}
    session = engine(Job(plans, dict.fromkeys(plans, batch_size), {"one": 1, **sizes}, precision, threads, True))
    for name in sorted(session.variables.keys() & {"weights", "decoder"}):
        session.write(name, np.random.default_rng(len(name)).normal(0, 0.5, session.shape_of(name)))
    if "classes" in session.variables:
        session.write("classes", np.arange(sizes["hidden"]))
    return session


def steps(k=1, **others):
    return Steps(seed=5, settings={"k": k, "learning_rate": 0.01}, **others)


def state(session):
    return {name: session.read(name) for name in session.variables}
