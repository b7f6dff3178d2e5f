"""The public functions. They turn what users give into what the layers below take."""
