"""What the provers need to know of a table's columns and constraints."""
