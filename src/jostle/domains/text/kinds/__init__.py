"""The kinds of change to a text."""

from jostle.domains.text.kinds.edits import Edits
from jostle.domains.text.kinds.invisible import Invisible
from jostle.domains.text.kinds.kind import ChangeKind
from jostle.domains.text.kinds.lookalikes import Lookalikes
from jostle.domains.text.kinds.swaps import Swaps
from jostle.domains.text.kinds.typos import Typos

CHANGE_KINDS: dict[str, type[ChangeKind]] = {kind.name: kind for kind in (Edits, Typos, Lookalikes, Invisible, Swaps)}
