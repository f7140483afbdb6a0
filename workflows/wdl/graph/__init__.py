"""A run's graph: the static outline of its WDL, and the scopes that hold its values as it runs."""
