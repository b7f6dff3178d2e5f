"""Keep a run's results, in memory or in a run folder."""
