"""Tell whether two models are the same."""
