"""Build and check the problem: what users give, turned into what the layers below take."""
