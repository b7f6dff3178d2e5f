"""Arrays and tensors of any shape, under a norm ball."""
