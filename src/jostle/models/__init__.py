"""One Oracle in front of every kind of model."""
