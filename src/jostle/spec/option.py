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
    flag: Flag | None = None
    in_python: str = ""
    commands: tuple[str, ...]
    heading: str | None

    @property
    def spelling(self) -> str:
        """Return the option's name as it is typed after the two dashes."""
        return self.flag.name if self.flag and self.flag.name else self.name.replace("_", "-")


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
    return field(default=default, metadata={name: value for name, value in declared.items() if value})


@dataclass(frozen=True, kw_only=True)
class OptionGroup:
    commands: ClassVar[tuple[str, ...]]
    heading: ClassVar[str | None] = None

    @classmethod
    def declared(cls) -> list[Option]:
        of_group: dict[str, Any] = {"commands": cls.commands, "heading": cls.heading}
        own = [one for one in fields(cls) if one.metadata]
        return [Option(name=one.name, default=one.default, **of_group | dict(one.metadata)) for one in own]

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
