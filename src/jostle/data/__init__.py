"""Read inputs from wherever they are kept, a shard at a time."""
