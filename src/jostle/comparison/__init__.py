"""Put runs side by side, to see whether the model got worse."""

from jostle.comparison.comparison import Comparison, compare

__all__ = ["Comparison", "compare"]
