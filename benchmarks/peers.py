"""The best ways to do deeppre's job without it: hand-derived SGD steps in NumPy, torch and JAX, on any device.

The maths is written once. Each library supplies the few operations in the form that is fastest there.
A `*_trainer` takes batches (steps x rows x visible) and returns a function that makes one pass over them, waits for
the device, and returns the parameters.
"""

import numpy as np

RATE, WEIGHT_DECAY, SPARSITY_TARGET, SPARSITY_WEIGHT = 0.05, 1e-4, 0.05, 3.0
SHRINK = 1 - RATE * WEIGHT_DECAY


def initial_parameters(kind, visible, hidden):
    weights = np.random.default_rng(0).normal(0, 0.01, (visible, hidden)).astype(np.float32)
    shared = (weights, np.zeros(hidden, np.float32), np.zeros(visible, np.float32))
    return shared if kind == "rbm" else (*shared, weights.T.copy())


def autoencoder_step(ops, x, weights, hidden_bias, visible_bias, decoder):
    rate, x, narrow_decoder = RATE / len(x), ops.narrow(x), ops.narrow(decoder)
    h = ops.activate(x, ops.narrow(weights), hidden_bias)
    z = ops.activate(h, narrow_decoder, visible_bias)
    mean = ops.column_means(h).clip(1e-6, 1 - 1e-6)
    pull = rate * SPARSITY_WEIGHT * ((1 - SPARSITY_TARGET) / (1 - mean) - SPARSITY_TARGET / mean)
    output_error = (z - x) * z * (1 - z) * rate  # the rate goes in here, which saves a pass over the weights
    hidden_error = ops.affine(output_error, narrow_decoder.T, pull) * h * (1 - h)
    return (
        ops.descend(weights, ops.dot(x.T, hidden_error), SHRINK),
        ops.descend(hidden_bias, hidden_error.sum(0), 1),
        ops.descend(visible_bias, output_error.sum(0), 1),
        ops.descend(decoder, ops.dot(h.T, output_error), SHRINK),
    )


def rbm_step(ops, x, weights, hidden_bias, visible_bias):
    rate, x, narrow = RATE / len(x), ops.narrow(x), ops.narrow(weights)
    h0 = ops.activate(x, narrow, hidden_bias)
    v1 = ops.activate(ops.sample(h0), narrow.T, visible_bias)
    h1 = ops.activate(v1, narrow, hidden_bias)
    both_phases = ops.dot(ops.join([v1, x]).T, ops.join([h1 * rate, h0 * -rate]))  # one product, so one pass
    return (
        ops.descend(weights, both_phases, SHRINK),
        ops.descend(hidden_bias, (h1 - h0).sum(0) * rate, 1),
        ops.descend(visible_bias, (v1 - x).sum(0) * rate, 1),
    )


STEPS = {"sae": autoencoder_step, "rbm": rbm_step}


class NumpyOps:
    """In place wherever that saves an allocation."""

    dot, join = staticmethod(np.matmul), staticmethod(np.concatenate)

    def __init__(self):
        self.rng = np.random.default_rng(0)

    def narrow(self, array):
        return array

    def affine(self, left, right, bias):
        product = left @ right
        product += bias
        return product

    def activate(self, left, right, bias):
        values = left @ right
        np.exp(np.subtract(-bias, values, out=values), out=values)
        return np.reciprocal(np.add(values, 1, out=values), out=values)

    def sample(self, chances):
        draws = self.rng.random(chances.shape, np.float32)
        return np.less(draws, chances, out=draws)

    def column_means(self, values):
        return values.mean(0)

    def descend(self, parameter, change, shrink):
        if shrink != 1:
            parameter *= shrink
        parameter -= change
        return parameter


class TorchOps(NumpyOps):
    """Activations stay in the narrow type between products; the parameters are float32 and change in place."""

    def __init__(self, precision):
        import torch

        self.torch, self.dtype, self.dot, self.join = torch, getattr(torch, precision), torch.mm, torch.cat

    def narrow(self, array):
        return array.to(self.dtype)

    def affine(self, left, right, bias):
        return self.narrow(bias).addmm(left, right)

    def activate(self, left, right, bias):
        return self.affine(left, right, bias).sigmoid()

    def sample(self, chances):
        return self.narrow(self.torch.rand(chances.shape, device=chances.device) < chances)

    def column_means(self, values):
        return values.mean(0, dtype=self.torch.float32)


class JaxOps(NumpyOps):
    """Only the operands of products are narrow; XLA fuses the conversions into their neighbours."""

    def __init__(self, precision, key):
        import jax

        self.jax, self.precision, self.key, self.join = jax, precision, key, jax.numpy.concatenate

    def dot(self, left, right):
        left, right = left.astype(self.precision), right.astype(self.precision)
        return self.jax.numpy.dot(left, right, preferred_element_type=np.float32)

    def affine(self, left, right, bias):
        return self.dot(left, right) + bias

    def activate(self, left, right, bias):
        return self.jax.nn.sigmoid(self.affine(left, right, bias))

    def sample(self, chances):
        self.key, key = self.jax.random.split(self.key)
        return self.jax.random.uniform(key, chances.shape) < chances


def numpy_trainer(kind, batches, hidden, precision):
    assert precision == "float32", "NumPy has no narrower products"
    ops, parameters = NumpyOps(), initial_parameters(kind, batches.shape[2], hidden)

    def one_pass():
        for x in batches:
            STEPS[kind](ops, x, *parameters)
        return parameters

    return one_pass


def torch_trainer(kind, batches, hidden, precision, device="cpu", **compile_options):
    import torch

    ops, maths, data = TorchOps(precision), STEPS[kind], torch.tensor(batches, device=device).unbind()
    parameters = [torch.tensor(array, device=device) for array in initial_parameters(kind, batches.shape[2], hidden)]
    for parameter in parameters:
        torch._dynamo.mark_static_address(parameter)  # lets a CUDA graph update them in place

    @torch.compile(fullgraph=True, dynamic=False, **compile_options)
    def step(x):
        maths(ops, x, *parameters)

    @torch.no_grad()
    def one_pass():
        for x in data:
            step(x)
        torch.get_device_module(device).synchronize()
        return parameters

    return one_pass


def jax_trainer(kind, batches, hidden, precision):
    import jax

    def step(state, x):
        parameters, key = state
        key, subkey = jax.random.split(key) if kind == "rbm" else (key, None)
        return (STEPS[kind](JaxOps(precision, subkey), x, *parameters), key), None

    scan = jax.jit(lambda state, data: jax.lax.scan(step, state, data)[0], donate_argnums=0)
    state = tuple(map(jax.numpy.array, initial_parameters(kind, batches.shape[2], hidden))), jax.random.key(0)
    data = jax.numpy.array(batches)

    def one_pass():
        nonlocal state
        state = jax.block_until_ready(scan(state, data))
        return state[0]

    return one_pass


TRAINERS = {"numpy": numpy_trainer, "torch": torch_trainer, "jax": jax_trainer}
