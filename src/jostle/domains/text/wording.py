"""How a report speaks of changes to text."""

from jostle.domains.text.characters import visible
from jostle.domains.text.kinds import CHANGE_KINDS
from jostle.domains.text.threat import TextThreat
from jostle.problem.wording import SearchedThreat, Section, Wording


def counted(name: str, count: float) -> str:
    one, several = CHANGE_KINDS[name].nouns
    return f"{count:g} {one if count == 1 else several}"


def amounts_in_words(limits: dict[str, int]) -> str:
    return " and ".join(counted(name, count) for name, count in limits.items())


def searched_text(threat: TextThreat) -> SearchedThreat:
    meanings = {kind.name: kind.describe() for kind in threat.kinds}
    return {"changes": threat.limits, "meanings": meanings, "protect": threat.protect}


class TextWording(Wording):
    size_name = "changes"
    stronger_search = "the texts that were not tried"
    to_settle = "To settle it, raise the budget, or allow so few changes that every text can be tried."

    @property
    def title(self) -> str:
        return " and ".join(CHANGE_KINDS[name].nouns[1] for name in self.name.split(","))

    def headline(self) -> str:
        return f"up to {self.sizes[-1]}" if self.sizes else f"fewest {self.title}"

    def what_was_searched(self) -> str:
        protected = ", outside the protected spans" if self.searched["protect"] else ""
        return f"up to {amounts_in_words(self.searched['changes'])} in each text{protected}"

    def sections(self) -> list[Section]:
        meanings = self.searched["meanings"].items()
        rows = [(f"One {CHANGE_KINDS[name].nouns[0]} may", words) for name, words in meanings]
        rows += [("Protected", visible(pattern)) for pattern in self.searched["protect"]]
        return [Section("What one change is", rows)]

    def _spelt(self, distance: float, short: bool) -> str:
        return f"{distance:g}" if short else counted(self.name.partition(",")[0], distance)

    def tick(self, size: str) -> str:
        return f"{sum(float(amount.partition(' ')[0]) for amount in size.split(' and ')):g}"

    def axis(self) -> str:
        return self.title.capitalize()

    @property
    def least_distance(self) -> float:
        return 1
