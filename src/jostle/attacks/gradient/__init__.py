"""These attacks follow a gradient."""
