"""Backpropagation, a sparse autoencoder's cost and gradient, and annealing, derived by hand for torch and JAX.

The maths is written once, on the operations of `peers.py`. A library compiles it, and runs it over many steps.
"""

import numpy as np
from peers import JaxOps, TorchOps

from deeppre.models.optimizers import ADAM_DECAYS, ADAM_EPSILON


class Torch:
    def __init__(self, precision):
        import torch

        torch.set_grad_enabled(False)
        self.xp, self.array, self.ops = torch, torch.tensor, TorchOps(precision)
        self.softplus, self.softmax = torch.nn.functional.softplus, torch.softmax

    def compiled(self, function):
        return self.xp.compile(lambda *arrays: function(self.ops, *arrays), fullgraph=True, dynamic=False)

    def scan(self, step, state, sequences):
        """A function that takes `state = step(ops, state, *items)` through the sequences, and returns the state."""
        state, items = [self.array(a) for a in state], list(zip(*(self.array(a) for a in sequences), strict=True))

        @self.compiled
        def in_place(ops, *item):
            for old, new in zip(state, step(ops, state, *item), strict=True):
                old.copy_(new)

        def run(start):
            for old, new in zip(state, start, strict=True):
                old.copy_(self.xp.from_numpy(new))
            for item in items:
                in_place(*item)
            return [np.asarray(array) for array in state]

        return run


class Jax:
    def __init__(self, precision):
        import jax

        self.jax, self.xp, self.array, self.precision = jax, jax.numpy, jax.numpy.array, precision
        self.softplus, self.softmax = jax.nn.softplus, jax.nn.softmax

    def compiled(self, function):
        return self.jax.jit(lambda *arrays: function(JaxOps(self.precision, None), *arrays))

    def scan(self, step, state, sequences):
        jax, sequences = self.jax, [self.array(a) for a in sequences]

        def one(state, item):
            return step(JaxOps(self.precision, item[0]), state, *item[1:]), None

        keys = jax.random.split(jax.random.key(0), len(sequences[0]))
        whole = jax.jit(lambda state, *items: jax.lax.scan(one, state, items)[0])
        return lambda start: [np.asarray(array) for array in whole(list(start), keys, *sequences)]


LIBRARIES = {"torch": Torch, "jax": Jax}


def finetuning(library, network, batches, targets, rate):
    """Adam on the cross-entropy, from deeppre's own start, centres and rate scales. Gives weights and biases."""
    layers, xp, (first_decay, second_decay) = network.first_layers, library.xp, ADAM_DECAYS
    centres = [library.array(layer.centre) for layer in layers]
    parameters = [array for layer in layers for array in (layer.weights, layer.bias)]
    scales, count = [scale for each in network.rate_scales for scale in (each, 1.0)], len(parameters)

    def step(ops, state, size, x, target=None):
        weights, operands, outputs = [ops.narrow(w) for w in state[:count:2]], [], [x]
        for layer, centre, w, bias in zip(layers, centres, weights, state[1:count:2], strict=True):
            operands.append(ops.narrow(outputs[-1] - centre))
            outputs.append((ops.activate if layer.units.name == "sigmoid" else ops.affine)(operands[-1], w, bias))
        error = outputs[-1] - x if target is None else library.softmax(outputs[-1], 1) - target
        error, gradients = ops.narrow(error / len(x)), []
        for n in reversed(range(len(layers))):
            gradients[:0] = ops.dot(operands[n].T, error), error.sum(0, dtype=xp.float32)
            if n:
                error = ops.dot(error, weights[n].T)
                error = error * outputs[n] * (1 - outputs[n]) if layers[n - 1].units.name == "sigmoid" else error
        gradients = [xp.asarray(g, dtype=xp.float32) for g in gradients]
        firsts = [m + (1 - first_decay) * (g - m) for m, g in zip(state[count : 2 * count], gradients, strict=True)]
        seconds = [v + (1 - second_decay) * (g * g - v) for v, g in zip(state[2 * count :], gradients, strict=True)]
        changes = (
            size * scale * m / xp.sqrt(v + ADAM_EPSILON**2) for scale, m, v in zip(scales, firsts, seconds, strict=True)
        )
        return [*(p - change for p, change in zip(state[:count], changes, strict=True)), *firsts, *seconds]

    numbers = np.arange(1, len(batches) + 1)
    sizes = (rate * np.sqrt(1 - second_decay**numbers) / (1 - first_decay**numbers)).astype(np.float32)
    start = [*parameters, *(np.zeros_like(p) for p in parameters * 2)]
    run = library.scan(step, start, [sizes, batches, *([] if targets is None else [targets])])
    return lambda: run(start)[:count]


def sparse_autoencoder_cost(library, rows, hidden, rho, beta, decay):
    """What SciPy calls: the cost and gradient at a flat float64 point of the weights, the decoder and the biases."""
    xp, x, (m, visible) = library.xp, library.array(rows), rows.shape
    ends = np.cumsum([visible * hidden, visible * hidden, hidden]).tolist()

    @library.compiled
    def evaluate(ops, point, x):
        weights, decoder = point[: ends[0]].reshape(visible, hidden), point[ends[0] : ends[1]].reshape(hidden, visible)
        h = ops.activate(x, weights, point[ends[1] : ends[2]])
        z, mean = ops.activate(h, decoder, point[ends[2] :]), h.mean(0)
        divergence = rho * xp.log(rho / mean) + (1 - rho) * xp.log((1 - rho) / (1 - mean))
        cost = (
            ((z - x) ** 2).sum(0).sum() / (2 * m) + beta * divergence.sum() + decay / 2 * (point[: ends[1]] ** 2).sum()
        )
        outer = (z - x) * z * (1 - z)
        inner = ops.affine(outer, decoder.T, beta * ((1 - rho) / (1 - mean) - rho / mean)) * h * (1 - h)
        matrices = ops.dot(x.T, inner) / m + decay * weights, ops.dot(h.T, outer) / m + decay * decoder
        return cost, ops.join([*(each.reshape(-1) for each in matrices), inner.mean(0), outer.mean(0)])

    def cost_and_gradient(point):
        cost, gradient = evaluate(library.array(point.astype(np.float32)), x)
        return float(cost), np.asarray(gradient).astype(np.float64)

    return cost_and_gradient


def annealing(library, parameters, base_bias, n_chains, n_temperatures):
    """The chains' log weights, on evenly spaced steps from independent units to the RBM."""
    weights, hidden_bias, visible_bias = parameters
    start = [np.zeros((n_chains, len(hidden_bias)), np.float32), np.zeros(n_chains, np.float32)]
    w, hidden_bias, base, excess = map(library.array, (weights, hidden_bias, base_bias, visible_bias - base_bias))
    xp = library.xp

    def step(ops, state, before, now):
        v = ops.sample(1 / (1 + xp.exp(-(ops.dot(ops.narrow(state[0]), ops.narrow(w).T) + excess) * before - base)))
        inputs = ops.dot(v, ops.narrow(w)) + hidden_bias
        chance = 1 / (1 + xp.exp(-inputs * now))
        gain = (v * excess).sum(1) * (now - before) - xp.log(1 - chance + chance * xp.exp(inputs * (before - now))).sum(
            1
        )
        return [xp.asarray(ops.sample(chance), dtype=xp.float32), state[1] + gain]

    path = np.linspace(0, 1, n_temperatures + 1, dtype=np.float32)
    run = library.scan(step, start, [path[:-1], path[1:]])
    return lambda: run(start)[1]
