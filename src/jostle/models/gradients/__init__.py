"""Get gradients from the model itself, or from elsewhere when its own are missing or false."""
