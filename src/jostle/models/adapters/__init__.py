"""Each kind of model that cannot simply be called has an adapter here."""
