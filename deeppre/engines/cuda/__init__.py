"""The cuda engine: a Triton kernel for each level of a plan, replayed as CUDA graphs.

`layout`, `tiles`, `schedule` and `source` turn a plan into text, and need neither Triton nor PyTorch. `kernels`,
`device`, `transfers` and `runner` compile it and run it, and are imported when a session starts.
"""
