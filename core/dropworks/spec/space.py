"""A sweep's space: the values that fields may take, and the points that a search picks."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Annotated, Any, Self

from pydantic import Field, JsonValue, StringConstraints, model_validator

from dropworks.validation import NotBoolean, Section, percentage, refuse

MAX_POINTS = 2000

Params = dict[str, JsonValue]
"""Values for fields of an experiment's spec, by their dotted paths."""
Point = dict[str, int | float]
"""A point's coordinates: for each path, a number in its range or an index into its values."""

_Percentage = Annotated[str, StringConstraints(pattern=r"^\d{0,3}\.?\d{1,9}%$")]
_Bound = Annotated[float, Field(ge=-1e30, le=1e30), NotBoolean] | _Percentage
_Integer = Annotated[int, Field(ge=-(10**9), le=10**9), NotBoolean]
_KINDS = ("values", "uniform", "log_uniform", "integers")


class Dimension(Section):
    """The values that one field takes. Give one of values, uniform, log_uniform and integers."""

    values: Annotated[list[JsonValue], Field(min_length=1, max_length=MAX_POINTS)] | None = None
    """A list of values. They may be lists or whole sections, such as schedules."""
    uniform: tuple[_Bound, _Bound] | None = None
    """Any number from the first to the second. For ρ, both may be percentages."""
    log_uniform: tuple[_Bound, _Bound] | None = None
    """Like uniform, but with every order of magnitude equally likely."""
    integers: tuple[_Integer, _Integer] | None = None
    """Any whole number from the first to the second, both included."""
    when: Params | None = None
    """Vary the field only where these others, by their paths, have these values."""

    @model_validator(mode="before")
    @classmethod
    def _check_shape(cls, data: Any) -> Any:
        if isinstance(data, list):
            refuse("", data, "should be a mapping: write {values: [...]}")
        return data

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        given = [kind for kind in _KINDS if getattr(self, kind) is not None]
        if len(given) != 1:
            refuse("", given or None, f"should have exactly one of {', '.join(_KINDS)}")
        if self.values is None:
            ends, (low, high) = getattr(self, given[0]), self.bounds
            if type(ends[0]) is not type(ends[1]):
                refuse(given[0], ends, "should be two numbers or two percentages")
            if low > high:
                refuse(given[0], ends, "should give the lower end first")
            if self.log_uniform and low <= 0:
                refuse(given[0], ends, "should be above 0 at both ends")
        return self

    @property
    def bounds(self) -> tuple[float, float]:
        """The lowest and the highest coordinate."""
        if self.values is not None:
            return 0, len(self.values) - 1
        ends = self.uniform or self.log_uniform or self.integers or ()
        low, high = (float(str(end).removesuffix("%")) for end in ends)
        return low, high

    @property
    def steps(self) -> range | None:
        """Every coordinate of a discrete dimension, or None for a continuous one."""
        low, high = self.bounds
        return None if self.uniform or self.log_uniform else range(int(low), int(high) + 1)

    def value(self, coordinate: float) -> JsonValue:
        if self.values is not None:
            return self.values[int(coordinate)]
        ends = self.uniform or self.log_uniform
        if ends is None:
            return int(coordinate)
        # Round to four significant digits before training, so that tables stay readable and show
        # exactly the value that was trained.
        low, high = self.bounds
        number = min(max(float(f"{coordinate:.4g}"), low), high)
        return percentage(number) if type(ends[0]) is str else number

    def draw(self, generator: random.Random) -> float:
        low, high = self.bounds
        if self.steps is not None:
            return generator.choice(self.steps)
        if self.log_uniform:
            return math.exp(generator.uniform(math.log(low), math.log(high)))
        return generator.uniform(low, high)

    def probes(self) -> Sequence[float]:
        """The coordinates at which a space is validated.

        These are all listed values, or both ends of a range and one point between. That point is at
        an irrational fraction of the range, so that it is unlikely to be a whole number.
        """
        low, high = self.bounds
        if self.values is not None:
            return range(len(self.values))
        return (low, high, low + (high - low) / math.pi)


Space = dict[str, Dimension]


def grid_size(space: Space) -> float:
    """How many points there are: infinitely many with a continuous range."""
    sizes = [len(dimension.steps or ()) for dimension in space.values()]
    return math.prod(sizes) or math.inf


def grid_points(space: Space) -> Iterator[Point]:
    return _product(space, lambda dimension: dimension.steps or ())


def random_points(space: Space, seed: int) -> Iterator[Point]:
    """Independent random draws.

    A small discrete space is shuffled instead, so that the iterator ends once every point has been
    given.
    """
    generator = random.Random(seed)
    if grid_size(space) <= MAX_POINTS:
        points = list(grid_points(space))
        yield from generator.sample(points, len(points))
        return
    for _ in range(2 * MAX_POINTS):
        yield {path: dimension.draw(generator) for path, dimension in space.items()}


def probe_points(space: Space) -> Iterator[Point]:
    """Points to validate a space with.

    These are all combinations of the dimensions' probes or, if there are too many, a sample in
    which each probe appears at least once.
    """
    probes = {path: dimension.probes() for path, dimension in space.items()}
    if math.prod(map(len, probes.values())) <= MAX_POINTS:
        yield from _product(space, Dimension.probes)
        return
    generator = random.Random(0)
    for index in range(MAX_POINTS):
        yield {
            path: coordinates[index] if index < len(coordinates) else generator.choice(coordinates)
            for path, coordinates in probes.items()
        }


def _product(space: Space, coordinates: Callable[[Dimension], Sequence[float]]) -> Iterator[Point]:
    for combination in product(*map(coordinates, space.values())):
        yield dict(zip(space, combination, strict=True))
