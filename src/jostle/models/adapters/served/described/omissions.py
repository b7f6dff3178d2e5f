"""Tell a list that a service left out, because it was empty, from a mistake in the path to it."""

from jostle.models.adapters.served.described.paths import LeftOut, Misread

_MOST_DOUBTFUL = 16  # replies, so that a mistake in the file stays cheap where each request is paid for


class Omissions:
    """Once the paths have led to a list they are right, and any list that is absent counts as empty.

    Until then, a reply that has other keys in the list's place casts doubt on them.
    """

    def __init__(self) -> None:
        self._paths_are_confirmed = False
        self._doubtful: list[LeftOut] = []

    def note_found(self) -> None:
        self._paths_are_confirmed = True

    def note_left_out(self, left_out: LeftOut) -> None:
        """Raise Misread if a mistake in the path is the likelier cause."""
        if self._paths_are_confirmed or not left_out.has_siblings:
            return
        if left_out.resembles_a_sibling:
            raise left_out
        self._doubtful.append(left_out)
        if len(self._doubtful) >= _MOST_DOUBTFUL:
            self.require_no_doubt()

    def require_no_doubt(self) -> None:
        doubtful, self._doubtful = self._doubtful, []
        if doubtful and not self._paths_are_confirmed:
            raise Misread(
                f"{doubtful[0]} No reply so far has had that key. If the service leaves out an empty list, "
                "start the data with an input for which it lists something."
            )
