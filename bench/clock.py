"""How the Python benchmarks time a call. The C++ ones use measure/timing.h."""

import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

WARM_UP_BELOW = 0.03  # seconds; what takes longer does not fit the caches anyway

Call = Callable[[], object]
Result = TypeVar("Result")


class Stopwatch:
    """Adds up the time spent in its `with` blocks."""

    seconds = 0.0

    def __enter__(self) -> None:
        self._start = time.perf_counter()

    def __exit__(self, *exception: object) -> None:
        self.seconds += time.perf_counter() - self._start


def seconds_of(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def best_of_turn(call: Call, seconds: float) -> float:
    """Repeats the call for that long, and a short one at least three times."""
    best, calls, end = float("inf"), 0, time.perf_counter() + seconds
    while True:
        best, calls = min(best, seconds_of(call)), calls + 1
        if time.perf_counter() >= end and (calls >= 3 or best > WARM_UP_BELOW):
            return best


def best_of_rounds(calls: Sequence[Call], rounds: int) -> list[float]:
    """Each call's best time. A round makes each call once, in order."""
    times = [[seconds_of(call) for call in calls] for _ in range(rounds)]
    return [min(own) for own in zip(*times, strict=True)]


def best_of_batches(statement: str, names: dict[str, Any], size: int, batches: int) -> float:
    """For a statement so short that the clock, or a function around it, would show."""
    return min(timeit.repeat(statement, globals=names, number=size, repeat=batches)) / size


def back_and_forth(calls: Sequence[Callable[[], Result]], rounds: int) -> Iterator[list[Result]]:
    """Each round's results. Every other round runs backwards, so that drift favours no call."""
    for number in range(rounds):
        step = -1 if number % 2 else 1
        yield [call() for call in calls[::step]][::step]
