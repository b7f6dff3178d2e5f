"""Read what a model returns, whether it runs in this process or on a server."""
