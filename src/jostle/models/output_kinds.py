"""List the values that `output` takes. This file imports nothing, so that `--help` can show them without torch."""

RAW_KINDS = ("score", "similarity", "distance")  # The goal says how these decide, so they are passed on like logits.
KINDS = ("logits", "probabilities", "labels", *RAW_KINDS)
