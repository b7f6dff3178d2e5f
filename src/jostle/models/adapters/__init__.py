"""One adapter for each kind of model that is not simply called."""
