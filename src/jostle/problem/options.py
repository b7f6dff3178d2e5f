"""Sort the user's keywords into the groups that a problem is built from, and work out the radii of each norm."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from jostle.errors import InputError, one_of
from jostle.models.options import LoadOptions, ModelOptions
from jostle.spaces import NORMS
from jostle.spec.keywords import CallKeywords, DataOptions, GoalOptions, LoadKeywords, PictureOptions, ThreatOptions


@dataclass(frozen=True, kw_only=True)
class Options(DataOptions):
    threat: ThreatOptions
    goal: GoalOptions = field(default_factory=GoalOptions)
    model: ModelOptions = field(default_factory=ModelOptions)
    loading: LoadOptions = field(default_factory=LoadOptions)
    pictures: PictureOptions = field(default_factory=PictureOptions)


def options_from(keywords: Mapping[str, Any], norm: Any, radii: list[Any], keeps_dtype: bool = False) -> Options:
    """Return the options for a problem in one norm."""
    return Options.of(
        keywords,
        threat=ThreatOptions.of(keywords, norm=norm, radii=radii, keeps_dtype=keeps_dtype),
        goal=GoalOptions.of(keywords),
        model=ModelOptions(**vars(CallKeywords.of(keywords))),
        loading=load_options_from(keywords),
        pictures=PictureOptions.of(keywords),
    )


def load_options_from(keywords: Mapping[str, Any]) -> LoadOptions:
    return LoadOptions(**vars(LoadKeywords.of(keywords)))


def radii_of(eps: Any, radii: Any) -> list[Any]:
    """Return the radii, smallest first. A plain list that is given as eps also means radii."""
    if eps is not None and radii is not None:
        raise InputError("eps and radii were both given. Pass one of them.")
    radii = eps if _is_plain_list(eps) else radii
    if radii is None:
        return [eps]
    if not len(radii):
        raise InputError("There are no radii in the list. Pass at least one.")
    if all(isinstance(one, str) for one in radii) or all(isinstance(one, int | float) for one in radii):
        return sorted(set(radii), key=_size)
    return list(radii)


def radii_by_norm(norm: Any, eps: Any, radii: Any) -> dict[str, list[Any]]:
    """Return each norm's radii. With several norms, eps is a dict by their names, a list in their order, or None."""
    given = list(norm) if isinstance(norm, list | tuple) else [norm]
    if isinstance(norm, str):
        given = list(eps) if isinstance(eps, Mapping) and norm == "linf" else norm.split(",")
    norms = [one_of("norm", one.strip() if isinstance(one, str) else one, NORMS) for one in given]
    if not norms or len(set(norms)) < len(norms):
        raise InputError(f"norm is {norm!r}. Name at least one, and each once.")
    if isinstance(eps, Mapping):
        by_name = {one_of("A key of eps", key, NORMS): value for key, value in eps.items()}
        if sorted(by_name) != sorted(norms) or radii is not None:
            raise InputError(
                f"eps is for {', '.join(by_name)}, and the norms are {', '.join(norms)}. Give one eps for each."
            )
        eps = [by_name[one] for one in norms] if len(norms) > 1 else by_name[norms[0]]
    if len(norms) == 1:
        return {norms[0]: radii_of(eps, radii)}
    each = [None] * len(norms) if eps is None else eps
    fits = isinstance(each, list | tuple) and len(each) == len(norms) and len({one is None for one in each}) == 1
    if radii is not None or not fits:
        raise InputError(
            "With several norms, give one eps for each, as in eps={'linf': 8/255, 'l2': 0.5} or --norm linf,l2 "
            "--eps 8/255,0.5; or give none."
        )
    return {name: [one] for name, one in zip(norms, each)}


def refuse_ambiguous_list(eps: Any, shape: tuple[int, ...]) -> None:
    if _is_plain_list(eps) and len(eps) == shape[-1] > 1:
        raise InputError(
            f"eps is a list of {len(eps)}, and so is the data's last axis, so it could mean two things. For several "
            "radii, pass radii=. For one radius for each value, pass an array, or for a table features=."
        )


def _is_plain_list(eps: Any) -> bool:
    return isinstance(eps, list | tuple) and all(isinstance(one, int | float | str) for one in eps)


def _size(radius: str | float) -> float:
    """Text that is not a share like "10%" sorts first, and is refused later with what the data needs."""
    try:
        return float(radius.strip().removesuffix("%")) if isinstance(radius, str) else radius
    except ValueError:
        return 0
