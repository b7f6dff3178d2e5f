"""Which attack gets the next query, and what the results mean."""
