"""The parts of the default attack share one state. Each part fills in its own tensors when it is made."""

from torch import Tensor

from jostle.attacks.protocol import State


class SearchState(State):
    """Changes are measured in radii. In the shapes below, `rivals` counts the leads that are followed."""

    # These say where the climb stands. Single numbers are shaped (inputs, 1, 1), and leads (inputs, 1, rivals).
    point: Tensor
    rivals: Tensor
    followed: Tensor  # The label comes first, and then the rivals.
    leads: Tensor
    left: Tensor  # This is the margin that is left to gain, and `gap` is what it was at the clean input.
    gap: Tensor
    silent: Tensor  # No score has moved yet.

    # A move is judged by a soft maximum of the leads, each raised by what it could still gain.
    potential: Tensor
    temperature: Tensor
    weights: Tensor

    # The belief estimates the gradients.
    slopes: Tensor  # Their shape is (inputs, rivals, values).
    ceiling: Tensor  # No frequency has more variance than this left, since the sweep has measured those that had.
    recent_gains: Tensor  # The outer product of each is taken off the covariance.
    mean_squares: Tensor  # These are running means for the changes in the scores, and for their surprises.
    noise: Tensor
    most_surprise: Tensor

    # The sweep measures slopes along cosines.
    unmeasured: Tensor  # It is 1 for a cosine that has not been measured, and 0 for one that just has.
    bend: Tensor  # These are running sums of the scores' distance from a straight line, and of its length.
    probe_size: Tensor
    is_readable: Tensor  # The replies to short steps stand out from the model's noise.
    swept: Tensor  # This counts the queries that sweeps have taken.

    # The planned moves have a column for each step.
    arms: Tensor
    rises: Tensor
    counted: Tensor
    sources: Tensor
    shares: Tensor
    table_rows: Tensor
    recipes: Tensor
    windows: Tensor

    # The bandit and the sources choose the moves.
    base: Tensor
    tries: Tensor
    gains: Tensor
    slot: Tensor  # This is the input's row in the table of directions.
    donors: Tensor

    # The guide follows the surrogates.
    surrogate_slopes: Tensor
    products: Tensor  # These sum the products of the surrogates' surprises and the model's.
    guided_runs: Tensor
