"""How a run folder records its goal, and how that goal is found again.

A folder only describes a goal of the user's own. Nothing that it names is imported: the class must be defined already.
"""

import ast
import inspect
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from jostle.errors import InputError
from jostle.fingerprint import Fingerprint
from jostle.goals import GOALS, Goal, MultiLabel
from jostle.models.identity.content import fingerprint_of


@dataclass(frozen=True)
class GoalSpec:
    name: str
    settings: dict[str, bool | int | float | str | None]  # For a user's goal, each is a literal or a fingerprint.
    source: str | None = None  # For a user's goal, this is the fingerprint of its class's source.

    @staticmethod
    def of(goal: Goal) -> "GoalSpec":
        kind = type(goal)
        if GOALS.get(goal.name) is kind:
            return GoalSpec(goal.name, asdict(goal))
        settings = {field.name: _as_text(getattr(goal, field.name)) for field in fields(goal) if field.init}
        return GoalSpec(kind.__name__, {**settings}, _source_fingerprint(kind))

    @property
    def is_users_own(self) -> bool:
        return self.source is not None

    def build(self, given: Goal | None = None) -> Goal:
        """Return the run's goal. `given` is the one that the user says it is."""
        if given is not None:
            return self._checked(given)
        if (found := self._found()) is None:
            raise InputError(
                f"The run has a goal of your own, {self}, and a run folder holds no code. Pass the same goal in "
                "Python: jostle.verify(folder, model, goal=...)."
            )
        return found

    def for_captions(self, has_tags: bool) -> Goal:
        """Return the run's goal if it can be found, or else one that can name the same classes."""
        return self._found() or (MultiLabel() if has_tags else Goal())

    def __str__(self) -> str:
        return f"{self.name}({', '.join(f'{name}={value}' for name, value in self.settings.items())})"

    def _checked(self, given: Goal) -> Goal:
        """The source is not compared, since it is the user's word that an edited class is the same goal."""
        if not isinstance(given, Goal):
            raise InputError(f"goal is a {type(given).__name__}. Pass an instance of the run's goal, {self}.")
        goal = replace(given, targeted=self.settings.get("targeted") in (True, "True"))
        described = GoalSpec.of(goal)
        if (described.name, described.settings) != (self.name, self.settings):
            raise InputError(f"goal is {described}, and the run's goal is {self}. Pass that one.")
        return goal

    def _found(self) -> Goal | None:
        if not self.is_users_own:
            with suppress(KeyError, TypeError):  # Earlier versions stored the user's goal like one of jostle's.
                return GOALS[self.name](**self.settings)  # type: ignore[arg-type]
            return None
        named = {kind for kind in _subclasses(Goal) if kind.__name__ == self.name}
        kinds = [kind for kind in named if _source_fingerprint(kind) == self.source]
        goals = [goal for kind in kinds if (goal := self._instance_of(kind)) is not None]
        # Classes with the same name and source may still enclose different values.
        return goals[0] if len({fingerprint_of(type(goal)) for goal in goals}) == 1 else None

    def _instance_of(self, kind: type[Goal]) -> Goal | None:
        arguments = {}
        for name, text in self.settings.items():
            with suppress(ValueError, SyntaxError):  # The field's default may have that fingerprint.
                arguments[name] = ast.literal_eval(str(text))
        try:
            goal = kind(**arguments)
        except (TypeError, ValueError):
            return None
        return goal if GoalSpec.of(goal) == self else None


def _as_text(value: Any) -> str:
    with suppress(ValueError, SyntaxError):
        is_literal = fingerprint_of(ast.literal_eval(repr(value))) == fingerprint_of(value)
        if is_literal and not isinstance(value, set):
            return repr(value)
        if is_literal and value:  # The order in which a set of words is printed changes with the process.
            return "{" + ", ".join(sorted(map(repr, value))) + "}"
    return f"<{type(value).__name__} {fingerprint_of(value)}>"


def _source_fingerprint(kind: type[Goal]) -> str:
    """Fingerprint the methods that the user wrote, in the class and in its bases."""
    sources = []
    for base in kind.__mro__:
        if base.__module__.partition(".")[0] in ("jostle", "builtins"):
            continue
        for member in vars(base).values():
            function = member.fget if isinstance(member, property) else member
            if inspect.isfunction(function) and not function.__name__.startswith("__"):
                with suppress(OSError):  # It was typed at a prompt.
                    sources.append(inspect.getsource(function))
    return str(Fingerprint(sources))


def _subclasses(kind: type[Goal]) -> Iterator[type[Goal]]:
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)
