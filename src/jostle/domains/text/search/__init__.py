"""Find an example with few queries, and try every allowed text where the budget has room."""
