"""What the default attack keeps for each input. Every tensor has a row for each input that is still in the cohort."""

from torch import Tensor


class SearchState:
    """It takes the place of `cohort.state`. Changes are measured in radii, and `rivals` counts the leads followed."""

    clean_scores: Tensor  # The engine supplies this one.

    # Where the climb stands. Single numbers have the shape (inputs, 1, 1), and leads (inputs, 1, rivals).
    point: Tensor
    rivals: Tensor
    followed: Tensor  # The label comes first, and then the rivals.
    leads: Tensor
    left: Tensor  # This is the margin that is left to gain, and `gap` is what it was at the clean input.
    gap: Tensor
    silent: Tensor  # No score has moved yet.

    # The soft maximum by which a move is judged.
    promise: Tensor
    temperature: Tensor
    weights: Tensor

    # The estimate of the gradients.
    slopes: Tensor  # (inputs, rivals, values)
    ceiling: Tensor  # No frequency has more variance than this left, since the sweep has measured those that had.
    recent_gains: Tensor  # The outer product of each is taken off the covariance.
    mean_squares: Tensor  # These are running means for the changes in the scores, and for their surprises.
    noise: Tensor
    most_surprise: Tensor

    # The sweep.
    unmeasured: Tensor  # (inputs, values): 1 for a cosine that has not been measured, and 0 for one that just has.
    bend: Tensor  # These are running sums of the scores' distance from a straight line, and of its length.
    probe_size: Tensor
    is_legible: Tensor  # The replies to short steps stand out from the model's noise.
    swept: Tensor  # This counts the queries that sweeps have taken.

    # The moves that are planned, with a column for each step.
    arms: Tensor
    rises: Tensor
    counted: Tensor
    sources: Tensor
    shares: Tensor
    table_rows: Tensor
    recipes: Tensor
    windows: Tensor

    # The choice of moves.
    base: Tensor
    tries: Tensor
    gains: Tensor
    slot: Tensor  # This is the input's row in the table of directions.
    relatives: Tensor

    # The surrogates.
    lent_slopes: Tensor
    products: Tensor
    guided_runs: Tensor

    def __init__(self, known: dict[str, Tensor]) -> None:
        vars(self).update(known)
