"""These attacks need only the model's scores."""
