"""An option is declared as a field of its group's dataclass, with `option(...)` as the field's default."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, TypeVar

from jostle.spec.flags import Flag

_Value = TypeVar("_Value")
_Group = TypeVar("_Group", bound="OptionGroup")


@dataclass(frozen=True, kw_only=True)
class Option:
    name: str
    default: Any
    help: str
    flag: Flag | None
    in_python: str
    commands: tuple[str, ...]
    heading: str | None


def option(
    default: _Value,
    help: str,
    flag: Flag | None = None,
    *,
    in_python: str = "",
    commands: tuple[str, ...] | None = None,
    heading: str | None = None,
) -> _Value:
    """Declare an option.

    Args:
        help: The sentences that both `--help` and the public function's docstring show.
        flag: How the command line and a file of options give it. Without a flag, it exists only in Python.
        in_python: Further sentences that only the docstring shows.
        commands: The functions and commands that take it, if they differ from its group's.
        heading: Its heading in `--help`, if that differs from its group's.
    """
    declared = {"help": help, "flag": flag, "in_python": in_python, "commands": commands, "heading": heading}
    return field(default=default, metadata=declared)


@dataclass(frozen=True, kw_only=True)
class OptionGroup:
    commands: ClassVar[tuple[str, ...]]
    heading: ClassVar[str | None] = None

    @classmethod
    def declared(cls) -> list[Option]:
        options = []
        for one in fields(cls):
            if one.metadata:
                own = dict(one.metadata)
                own["commands"] = own["commands"] or cls.commands
                own["heading"] = own["heading"] or cls.heading
                options.append(Option(name=one.name, default=one.default, **own))
        return options

    @classmethod
    def of(cls: type[_Group], values: Mapping[str, Any], **other_fields: Any) -> _Group:
        """Pick this group's options out of `values`. Those that are missing keep their defaults."""
        return cls(**{one.name: values[one.name] for one in cls.declared() if one.name in values}, **other_fields)

    @property
    def given(self) -> dict[str, Any]:
        """Return the options that are not None, by name."""
        return {name: value for name, value in vars(self).items() if value is not None}


def options_of(command: str, groups: Iterable[type[OptionGroup]]) -> list[Option]:
    return [one for group in groups for one in group.declared() if command in one.commands]
