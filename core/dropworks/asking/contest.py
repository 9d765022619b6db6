"""Which methods take part, and with which settings."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dropworks import methods
from dropworks.messages import shown, suggest
from dropworks.methods.base import Entrant
from dropworks.plugins.description import Plugin
from dropworks.spec.configuration import configure
from dropworks.spec.space import Params
from dropworks.validation import Problem, SpecError

FEWEST_SETTINGS = 2


class Contest(NamedTuple):
    """Each entrant's changes to the base, by its name."""

    baselines: dict[str, list[Params]]
    challengers: dict[str, list[Params]]
    left_out: dict[str, str]
    """Why an entrant does not apply."""

    @property
    def settings(self) -> int:
        """The most settings that every challenger can be given alike."""
        return min(map(len, self.challengers.values()))

    def in_turns(self) -> list[Params]:
        """Each challenger's first setting, then each one's second, so that a cut spares none."""
        return [each for turn in zip(*self.challengers.values(), strict=False) for each in turn]

    def with_settings(self, count: int) -> "Contest":
        baselines, challengers = (
            {name: settings[:count] for name, settings in side.items()}
            for side in (self.baselines, self.challengers)
        )
        return Contest(baselines, challengers, self.left_out)


def enter(base: Mapping[str, Any], plugins: Sequence[Plugin], wanted: list[str] | None) -> Contest:
    """The baselines, and the wanted challengers or else all that this base can train."""
    known = methods.built_in() | {
        each.name: each.method_fields() for each in plugins if each.kind == "method"
    }
    entrants = [(name, each) for name, method in known.items() for each in method.entrants()]
    _check_names(wanted or [], entrants)
    contest = Contest({}, {}, {})
    for method, entrant in entrants:
        name = entrant.name or method
        if wanted and not entrant.is_baseline and not {method, name} & set(wanted):
            continue
        settings: list[Params] = [
            {"dropout.method": method} | {f"dropout.{path}": value for path, value in each.items()}
            for each in entrant.settings
        ]
        try:
            for each in settings:
                configure(base, each)
        except SpecError as error:
            if wanted or entrant.is_baseline:
                raise
            contest.left_out[name] = str(error)
        else:
            (contest.baselines if entrant.is_baseline else contest.challengers)[name] = settings
    return contest


def _check_names(wanted: list[str], entrants: list[tuple[str, Entrant]]) -> None:
    challengers = {each.name or method: method for method, each in entrants if not each.is_baseline}
    for name in wanted:
        if name not in (*challengers, *challengers.values()):
            message = f"is no challenger of the baselines: {suggest(name, challengers)}"
            raise SpecError(Problem(field="methods", value=shown(name), message=message))
