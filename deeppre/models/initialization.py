"""First weights and biases."""

import math

import numpy as np

from deeppre.threads import map_blocks

LOGIT_MARGIN = 1e-3  # keeps the logit of an empty column finite


def glorot_limit(shape: tuple[int, int]) -> float:
    return math.sqrt(6 / sum(shape))


def uniform_weights(shape: tuple[int, int], limit: float, seed: int, threads: int) -> np.ndarray:
    """float32, within `limit` of 0. Each block of rows has a generator of its own, so threads change nothing."""
    weights = np.empty(shape, np.float32)

    def fill(rows: slice) -> None:
        block = np.random.default_rng([seed, rows.start]).random(dtype=np.float32, out=weights[rows])
        block -= 0.5
        block *= 2 * limit

    map_blocks(fill, shape, threads)
    return weights


def transposed(matrix: np.ndarray, factor: float, threads: int) -> np.ndarray:
    """`matrix.T * factor`, C-contiguous."""
    result = np.empty(matrix.shape[::-1], matrix.dtype)
    map_blocks(lambda rows: np.multiply(matrix[rows].T, factor, out=result[:, rows]), matrix.shape, threads)
    return result


def logit(probability: np.ndarray | float) -> np.ndarray:
    probability = np.clip(probability, LOGIT_MARGIN, 1 - LOGIT_MARGIN)
    return np.log(probability / (1 - probability))
