"""Side-by-side timing. Contestants take turns, so drift in the machine's speed affects all."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median

Contestant = Callable[[], float | None]
"""Runs one round. It may return the seconds to count; otherwise the whole call is timed."""


@dataclass(frozen=True)
class Ratio:
    """The ratio of two contestants' times, round by round."""

    rounds: list[float]

    def __str__(self) -> str:
        return f"{median(self.rounds):.2f}x ({min(self.rounds):.2f} to {max(self.rounds):.2f})"


@dataclass(frozen=True)
class Timing:
    warm_up: float | None
    """The duration of the warm-up round, which is left out of `rounds`."""
    rounds: list[float]

    def __truediv__(self, other: "Timing") -> Ratio:
        return Ratio(
            [mine / theirs for mine, theirs in zip(self.rounds, other.rounds, strict=True)]
        )

    def __str__(self) -> str:
        spread = f"{_format_seconds(min(self.rounds))} to {_format_seconds(max(self.rounds))}"
        warm_up = "" if self.warm_up is None else f", warm-up round {_format_seconds(self.warm_up)}"
        return f"{_format_seconds(median(self.rounds))} ({spread}){warm_up}"


def side_by_side(
    contestants: Mapping[str, Contestant], *, rounds: int = 5, warm_up: bool = True
) -> dict[str, Timing]:
    """Time each contestant once a round, and print the medians with their ranges."""
    timings = {
        name: Timing(_timed(run)[0] if warm_up else None, []) for name, run in contestants.items()
    }
    for _ in range(rounds):
        for name, run in contestants.items():
            whole, counted = _timed(run)
            timings[name].rounds.append(whole if counted is None else counted)
    for name, timing in timings.items():
        report(name, timing)
    return timings


def report(label: str, figure: object, target: str | None = None) -> None:
    print(f"  {label:<52} {figure}{f'   target: {target}' if target else ''}", flush=True)


def _timed(run: Contestant) -> tuple[float, float | None]:
    began = time.perf_counter()
    counted = run()
    return time.perf_counter() - began, counted


def _format_seconds(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"
