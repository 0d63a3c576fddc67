"""Which precisions are worth trying for a shape, from a model of a step's time. No clock is read."""

from deeppre.engines.native.instruction_sets import InstructionSet, host_features
from deeppre.engines.native.online.lowering import MOST_ROWS

# Cycles for each vector of weights that is updated and packed, and for each vector of a row that is computed.
UPDATE_CYCLES = {"int8": 16, "bfloat16": 5, "float32": 5}
EPILOGUE_CYCLES = {"int8": 45, "bfloat16": 30, "float32": 30}
STEP_CYCLES = 20_000  # what a step costs however small; it hides any gain in a tiny network
# Once the weights leave the caches, their bytes count too: those moved for each weight in a step.
CACHED_WEIGHTS, CYCLES_A_BYTE = 2_000_000, 2
WEIGHT_BYTES = {"int8": 15, "bfloat16": 22, "float32": 28}
# Online training has one copy of the weights, whose update shares a pass with a product. It has no 8-bit form.
ONLINE_UPDATE_CYCLES = UPDATE_CYCLES | {"bfloat16": 4, "float32": 2}
ONLINE_WEIGHT_BYTES = WEIGHT_BYTES | {"bfloat16": 6, "float32": 6}
LEAST_GAIN = 1.1


def _cycles(isa: InstructionSet, precision: str, visible: int, hidden: int, batch_size: int) -> float:
    speed = isa.multipliers[precision].speed
    if precision == "bfloat16" and "sse4a" not in host_features():
        speed = 1  # only AMD's cores, the ones with SSE4a, run this instruction as often as an FMA
    online = batch_size <= MOST_ROWS
    weights = 5 * batch_size / 2 / speed + (ONLINE_UPDATE_CYCLES if online else UPDATE_CYCLES)[precision]
    if visible * hidden > CACHED_WEIGHTS:
        weights += CYCLES_A_BYTE * (ONLINE_WEIGHT_BYTES if online else WEIGHT_BYTES)[precision]
    epilogues = batch_size * (visible + hidden) * EPILOGUE_CYCLES[precision]
    return (visible * hidden * weights + epilogues) / isa.lanes + STEP_CYCLES


def ladder(isa: InstructionSet, visible: int, hidden: int, batch_size: int) -> tuple[str, ...]:
    """float32, preceded by each narrower precision that is clearly faster than all the wider ones."""
    precisions = ["float32"]
    for precision in ("bfloat16", "int8"):
        if precision in isa.multipliers:
            narrow, wide = (_cycles(isa, p, visible, hidden, batch_size) for p in (precision, precisions[0]))
            if narrow * LEAST_GAIN < wide:
                precisions.insert(0, precision)
    return tuple(precisions)
