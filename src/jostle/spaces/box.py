"""A box that no query may leave."""

from jostle.spaces.linf import LinfBall


class Box(LinfBall):
    """A box is an Linf ball whose floor and ceiling are its own sides, so that even probes stay inside it.

    It suits points that mean nothing outside their limits. Searches that work from outside a ball cannot run in it.
    """


class ParameterBox(Box):
    """This box holds the few numbers that say how an input is changed, such as an angle."""


class SparseBox(Box):
    """In this box, one part of the input may change without limit. The radius says how large that part is.

    An attack closes in by resizing the part. Such changes are far from linear, so slopes cannot foretell their effect.
    """

    order = 0.0
    sparse = True
