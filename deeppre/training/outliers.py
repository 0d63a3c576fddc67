"""Measure training data, and keep a few extreme values from setting its scale or swamping its gradients."""

import functools
import logging
from abc import abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from deeppre.data import Dataset, Statistics, as_dataset, measure
from deeppre.data.dataset import DatasetView
from deeppre.data.scan import scan
from deeppre.data.weights import weighted_statistics
from deeppre.models.raw_input import RawInput
from deeppre.options import TrainingOptions
from deeppre.parallel.data import statistics_of
from deeppre.parallel.ranks import Ranks
from deeppre.threads import thread_count
from deeppre.training.task import FitCall, TrainingSet

logger = logging.getLogger("deeppre")

TAIL = 0.01  # the bulk of a column is all but this share at each end, and at least its least and greatest value
FENCE = 4  # an extreme value lies this many of the bulk's widths outside it: about 20 deviations of normal data
NORMAL_GROWTH, MOST_GROWTH = 1.8, 30  # of the distance from the median, between the outer tenth and hundredth
SUSPECT = 4  # a column with no value this many deviations from its mean has none, as they would inflate its deviation
MIN_ROWS, SAMPLE_ROWS, SAMPLE_VALUES = 30, 4096, 2**23
LONGEST = 4  # times the upper quartile of the rows' lengths
NAMED_ROWS = 5


@dataclass(frozen=True)
class Survey:
    statistics: Statistics  # of the tamed rows
    extreme_rows: list[int]  # the first ones, up to one more than a message names

    def merge(self, later: "Survey") -> "Survey":
        first_rows = (self.extreme_rows + later.extreme_rows)[: NAMED_ROWS + 1]
        return Survey(self.statistics.merge(later.statistics), first_rows)


class TamedDataset(DatasetView):
    is_needed: bool  # whether it changes any row
    treatment: str  # what the note says that training does

    def __init__(self, source: Dataset) -> None:
        super().__init__(source, (len(source), *source.sample_shape), source.row_dtype)

    @abstractmethod
    def _tame(self, rows: np.ndarray) -> np.ndarray:
        """In place. Gives the places of the rows that it changed."""

    def read_into(self, out: np.ndarray, start: int) -> None:
        self.source.read_into(out, start)
        self._tame(out)

    def survey(self, options: TrainingOptions) -> Survey:
        """In one pass, of which each rank reads its share."""
        ranks, threads = Ranks(options.comm), thread_count(options.n_jobs)
        shares = ranks.on_each(lambda: scan(self.source, self._survey_block, Survey.merge, threads, ranks.part))
        return functools.reduce(Survey.merge, filter(None, shares))

    def _survey_block(self, start: int, rows: np.ndarray) -> Survey:
        tamed = rows.copy()
        changed = start + self._tame(tamed)
        return Survey(measure(as_dataset(tamed)), changed[: NAMED_ROWS + 1].tolist())


class ClippedDataset(TamedDataset):
    """Each extreme value is replaced by the nearer end of its column's bulk."""

    treatment = "takes the nearest usual value in place of each"

    def __init__(self, source: Dataset, sample: np.ndarray, statistics: Statistics) -> None:
        super().__init__(source)
        sample = np.sort(sample.astype(float), axis=0)
        trimmed, tenth = max(1, int(TAIL * len(sample))), len(sample) // 10
        self.low, self.high, median = sample[trimmed], sample[-1 - trimmed], sample[len(sample) // 2]
        # A column that is nearly constant, such as that of a rare category, has no bulk to measure by.
        margin = np.where(self.high > self.low, FENCE * (self.high - self.low), np.inf)
        self.lowest = self.low - margin * _heaviness(median - sample[tenth], median - self.low)
        self.highest = self.high + margin * _heaviness(sample[-1 - tenth] - median, self.high - median)
        self.is_needed = bool((statistics.low < self.lowest).any() or (statistics.high > self.highest).any())

    def _tame(self, rows: np.ndarray) -> np.ndarray:
        too_low, too_high = rows < self.lowest, rows > self.highest
        np.copyto(rows, self.low, "unsafe", where=too_low)
        np.copyto(rows, self.high, "unsafe", where=too_high)
        return np.flatnonzero((too_low | too_high).any(1))


class ShortenedDataset(TamedDataset):
    """Each very long row is moved towards the centre. It keeps its direction, which a dictionary then learns."""

    treatment = "shortens those rows"

    def __init__(self, source: Dataset, sample: np.ndarray, statistics: Statistics) -> None:
        super().__init__(source)
        self.centre = np.median(sample, axis=0).astype(np.result_type(sample, np.float32))
        lengths = np.linalg.norm(sample.astype(float) - self.centre, axis=1)
        self.longest = LONGEST * float(np.quantile(lengths, 0.75)) or np.inf  # most rows may be the same
        self.surely_short = max(0.0, self.longest - float(np.linalg.norm(self.centre.astype(float))))  # from the origin
        # A long row that is too rare for the sample still shows in some column's range.
        reach = np.maximum(statistics.high - self.centre, self.centre - statistics.low)
        self.is_needed = bool(max(lengths.max(), reach.max()) > self.longest)

    def _tame(self, rows: np.ndarray) -> np.ndarray:
        values = rows.astype(self.centre.dtype, copy=False)
        with np.errstate(over="ignore"):
            suspects = np.flatnonzero(np.einsum("ij,ij->i", values, values) >= self.surely_short**2)
        offsets = rows[suspects].astype(float) - self.centre
        lengths = np.linalg.norm(offsets, axis=1)
        is_long = lengths > self.longest
        rows[suspects[is_long]] = self.centre + offsets[is_long] * (self.longest / lengths[is_long, None])
        return suspects[is_long]


def _heaviness(to_tenth: np.ndarray, to_hundredth: np.ndarray) -> np.ndarray:
    """How much further than a normal one a tail reaches, if it grows as it has for two more decades. Counts do."""
    growth = to_hundredth / np.maximum(to_tenth, to_hundredth / MOST_GROWTH).clip(np.finfo(float).tiny)
    return np.asarray(np.maximum(1, growth / NORMAL_GROWTH) ** 2)


def measured(
    data: TrainingSet, options: TrainingOptions, call: FitCall, depth: int = 0, is_top_k: bool = False
) -> tuple[TrainingSet, RawInput]:
    """The data to train on, and the same with its exact statistics. At a `depth` it is codes, which get no note."""
    data, raw = _measured_alike(data, options, depth, is_top_k)
    if data.dataset.weights is None:
        return data, raw
    return data, replace(
        raw, statistics=weighted_statistics(data.dataset, raw.statistics, thread_count(options.n_jobs))
    )


def _measured_alike(
    data: TrainingSet, options: TrainingOptions, depth: int, is_top_k: bool
) -> tuple[TrainingSet, RawInput]:
    """As if no row had a weight."""
    is_patches = data.dataset.preparation is not None
    raw = RawInput(data.dataset, statistics_of(data.dataset, options), options.scaling, depth, is_patches)
    if (tamed := _tamed(raw, is_top_k)) is None:
        return data, raw
    survey = tamed.survey(options)
    if not depth and Ranks(options.comm).is_root:
        rows = [tamed.source_row(row) for row in survey.extreme_rows]
        logger.warning(
            "%s has extreme values in %s %s (counted from 0). Training %s; "
            "scores and codes are of the rows as they are.",
            tamed.name,
            "row" if len(rows) == 1 else "rows",
            ", ".join(map(str, rows[:NAMED_ROWS])) + (" and more" if len(rows) > NAMED_ROWS else ""),
            tamed.treatment,
        )
    return replace(data, dataset=tamed), replace(raw, dataset=tamed, statistics=survey.statistics)


def _tamed(raw: RawInput, is_top_k: bool) -> TamedDataset | None:
    """None if there is nothing to tame."""
    dataset, statistics = raw.dataset, raw.statistics
    reach = np.maximum(statistics.high - statistics.mean, statistics.mean - statistics.low)
    is_suspect = (reach > SUSPECT * np.sqrt(statistics.variance)).any()
    if raw.mode == "none" or len(dataset) < MIN_ROWS or not is_suspect or raw.has_one_scale:
        return None
    count = int(np.clip(SAMPLE_VALUES // dataset.shape[1], 2 / TAIL, SAMPLE_ROWS))
    tamed: TamedDataset
    if is_top_k and raw.are_activations:
        tamed = ShortenedDataset(dataset, raw.sample(count // 4), statistics)  # a quartile needs fewer rows than a tail
    else:
        tamed = ClippedDataset(dataset, raw.sample(count), statistics)
    return tamed if tamed.is_needed else None
