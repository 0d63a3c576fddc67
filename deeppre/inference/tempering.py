"""Parallel tempering's exchanges, for sampling and for training. Replicas swap temperatures, so no state has to move.

Even and odd neighbours are offered a swap in turn, which carries a replica across the ladder faster than random offers
do (Syed, Bouchard-Côté, Deligiannidis and Doucet, 2022).
"""

import numpy as np
from scipy.special import softmax

from deeppre.engines.base import Session

ACCEPTANCE = 0.3  # that the gaps between temperatures are adapted to
ADAPTATION_RATE, LEAST_GAP = 0.05, 1e-5


def exchange(session: Session, n_temperatures: int, step: int, seed: int, adapts: bool = True) -> np.ndarray:
    """Swap the session's "betas" by its "energies". Gives the row of each chain that is now at 1.

    The replicas of a chain lie side by side.
    """
    betas, energies = (session.read(name).reshape(-1, n_temperatures) for name in ("betas", "energies"))
    replicas = np.argsort(-betas, axis=1, kind="stable")  # (chains, rungs)
    ladder = betas[0, replicas[0]].astype(float)
    gaps = -np.diff(ladder)
    chances = np.exp(np.minimum(0, -np.diff(np.take_along_axis(energies, replicas, 1)) * gaps))
    is_accepted = np.random.default_rng([seed, step]).random(chances.shape) < chances
    chains, rungs = np.nonzero(is_accepted & (np.arange(len(gaps)) % 2 == step % 2))
    replicas[chains, rungs], replicas[chains, rungs + 1] = replicas[chains, rungs + 1], replicas[chains, rungs]

    if adapts:  # Too few rungs reach only as far down as they can while swaps still succeed.
        logs = np.log(gaps.clip(LEAST_GAP)) + ADAPTATION_RATE * (np.nan_to_num(chances).mean(0) - ACCEPTANCE)
        ladder = 1 - np.append(0, softmax(logs).cumsum()) * min(1, np.exp(logs).sum())
    np.put_along_axis(betas, replicas, ladder, 1)
    session.write("betas", betas.ravel())
    return np.asarray(replicas[:, 0] + n_temperatures * np.arange(len(replicas)))
