"""Adding rows that were read later to a run's data."""
