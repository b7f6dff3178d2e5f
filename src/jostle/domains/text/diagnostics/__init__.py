"""What a run on text notices, beyond what every run does."""
