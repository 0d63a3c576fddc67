"""The steps of peers.py, run the fastest way on a GPU: data already on the device, and no waiting between passes.

A trainer takes batches (steps x rows x visible) and returns a function that makes a number of passes over them.
"""

import os

import peers

UNROLLED = 8  # steps in the body of the scan


def torch_trainer(kind, batches, hidden, mode):
    """A whole pass of compiled steps is one CUDA graph; "reduce-overhead" would copy a batch and launch per step."""
    import torch

    ops, maths, data = peers.TorchOps("bfloat16"), peers.STEPS[kind], torch.tensor(batches, device="cuda").unbind()
    parameters = [torch.tensor(a, device="cuda") for a in peers.initial_parameters(kind, batches.shape[2], hidden)]

    @torch.compile(fullgraph=True, dynamic=False, mode=mode)
    def step(x):
        maths(ops, x, *parameters)

    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        step(data[0])
        with torch.cuda.graph(graph):
            for x in data:
                step(x)

    def train(passes):
        for _ in range(passes):
            graph.replay()
        torch.cuda.synchronize()
        return parameters[0].cpu().numpy()

    return train


def jax_trainer(kind, batches, hidden):
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the others need the device too
    import jax

    def step(state, x):
        parameters, key = state
        key, subkey = jax.random.split(key) if kind == "rbm" else (key, None)
        return (peers.STEPS[kind](peers.JaxOps("bfloat16", subkey), x, *parameters), key), None

    scan = jax.jit(lambda state, data: jax.lax.scan(step, state, data, unroll=UNROLLED)[0], donate_argnums=0)
    state = tuple(map(jax.numpy.array, peers.initial_parameters(kind, batches.shape[2], hidden))), jax.random.key(0)
    data = jax.device_put(batches, jax.devices("gpu")[0])

    def train(passes):
        nonlocal state
        for _ in range(passes):
            state = scan(state, data)
        return jax.device_get(state[0][0])

    return train
