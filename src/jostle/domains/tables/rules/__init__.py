"""The constraints that tie the columns of a table together."""
