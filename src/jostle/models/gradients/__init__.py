"""Where gradients come from, when the model's own are missing or false."""
