"""Choose the number of threads by timing the steps as they run. No result depends on it, so a seed still repeats."""

import math
import operator
import statistics
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

BURST_SECONDS, SAMPLE_SECONDS = 0.05, 0.015  # of a native call; and the least that is judged, as in a trial
SAMPLES = 3  # whose median judges the present count, so that one hiccup changes nothing
GAIN = 0.95  # a trial wins with this share of the present count's time
STARVED, SLOWED = 0.8, 1.5  # the share of their cores that the threads get; their time over their own best
FIRST_PATIENCE, MOST_PATIENCE = 4, 128  # between trials of one kind, in lengths of a trial
SETTLED_SECONDS = 1.0  # a count that was kept for so long was no passing luck
RUNG, CLEARLY = 0.75, 0.85  # each count over the next larger one; a smaller difference would be lost in the noise

# Runs steps of this range until `time.CLOCK_MONOTONIC` passes the deadline in nanoseconds, and says how many it ran.
Launch = Callable[[range, int], int]
NO_DEADLINE = 0


class Sample(NamedTuple):
    steps: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0  # of the whole process

    @property
    def step_seconds(self) -> float:
        return self.seconds / self.steps


@dataclass
class Backoff:
    """When a kind of trial is next due, in seconds of running. Each one that is in vain doubles the wait."""

    patience: int
    due: float = 0.0

    def put_off(self, now: float, trial_seconds: float) -> None:
        self.due = now + self.patience * trial_seconds
        self.patience = min(2 * self.patience, MOST_PATIENCE)


class ThreadTuner:
    """Runs one plan's steps in short bursts, now and then on more or fewer threads, and keeps whichever is faster."""

    def __init__(self, first: int, most: int) -> None:
        self.threads = self._first = first
        lower = (round(most * RUNG**n) for n in range(math.ceil(math.log(most, 1 / RUNG)) + 1))
        self.counts = sorted({1, first, max(1, most - 1), *lower})  # most - 1 leaves a core to one busy neighbour
        self._samples: deque[Sample] = deque(maxlen=SAMPLES)
        self._sample, self._fastest = Sample(), math.inf
        self._seconds = self._changed_at = 0.0
        self._step_seconds = math.inf  # in the last burst
        self._more, self._relief = Backoff(FIRST_PATIENCE), Backoff(FIRST_PATIENCE)
        self._fewer = Backoff(MOST_PATIENCE, math.inf)  # it seldom helps unless the threads are starved
        self._trial: tuple[int, Backoff] | None = None

    @classmethod
    def fixed(cls, threads: int) -> "ThreadTuner":
        tuner = cls(threads, threads)
        tuner.counts = [threads]
        return tuner

    def within_load(self, threads: int) -> int:
        """For other work beside these steps. If they had to give up threads, the machine has no more to offer."""
        return min(threads, self.threads) if self.threads < self._first else threads

    def run(self, n_steps: int, prepare: Callable[[int], Launch]) -> None:
        """`prepare` gets the number of threads. Its own time is not counted."""
        if len(self.counts) == 1:
            prepare(self.threads)(range(n_steps), NO_DEADLINE)
            return
        first = 0
        while first < n_steps:
            launch = prepare(self._trial[0] if self._trial else self.threads)
            seconds = SAMPLE_SECONDS if self._trial or len(self._samples) < SAMPLES else BURST_SECONDS
            # A call ends one step after its deadline, which matters only if steps are long.
            count = 1 if 2 * self._step_seconds > seconds else n_steps - first
            began, cpu_began = time.clock_gettime(time.CLOCK_MONOTONIC), time.process_time()
            done = launch(range(first, first + count), int((began + seconds) * 1e9))
            self.record(Sample(done, time.clock_gettime(time.CLOCK_MONOTONIC) - began, time.process_time() - cpu_began))
            first += done

    def record(self, burst: Sample) -> None:
        self._seconds += burst.seconds
        self._step_seconds = burst.step_seconds
        sample = self._sample = Sample._make(map(operator.add, self._sample, burst))
        if sample.seconds < SAMPLE_SECONDS:
            return
        self._sample = Sample()
        if self._trial:
            self._end_trial(sample, *self._trial)
        else:
            self._samples.append(sample)
        self._trial = self._next_trial()

    def _usual(self) -> float:
        return statistics.median_low(sample.step_seconds for sample in self._samples)

    def _end_trial(self, sample: Sample, threads: int, kind: Backoff) -> None:
        if sample.step_seconds >= GAIN * self._usual():
            kind.put_off(self._seconds, sample.seconds)
            return
        # Go on in this direction at once, but do not hurry back.
        ahead, back = (self._more, self._fewer) if threads > self.threads else (self._fewer, self._more)
        ahead.due = self._seconds
        if threads > self.threads:
            self._relief = Backoff(FIRST_PATIENCE)  # the trial may have been lucky
        elif self._seconds - self._changed_at > SETTLED_SECONDS:
            self._more.patience = FIRST_PATIENCE
        back.put_off(self._seconds, sample.seconds)
        self.threads, self._fastest, self._changed_at = threads, math.inf, self._seconds
        self._samples = deque([sample], SAMPLES)

    def _next_trial(self) -> tuple[int, Backoff] | None:
        if len(self._samples) < SAMPLES:
            return None
        usual, now = self._usual(), self._seconds
        self._fastest = min(self._fastest, usual)
        if self._fewer.due == math.inf:
            self._fewer.put_off(now, max(usual, SAMPLE_SECONDS))
        fewer = [count for count in self.counts if count < self.threads]
        cores = statistics.median(sample.cpu_seconds / sample.seconds for sample in self._samples)
        if fewer and now >= self._relief.due and (cores < STARVED * self.threads or usual > SLOWED * self._fastest):
            return max(count for count in fewer if count <= max(1, cores)), self._relief
        if fewer and now >= self._fewer.due:
            return max(count for count in fewer if count <= CLEARLY * self.threads), self._fewer
        if self.threads < self.counts[-1] and now >= self._more.due:
            more = (count for count in self.counts if CLEARLY * count >= self.threads)
            return next(more, self.counts[-1]), self._more
        return None
