"""The REST routes for WDL runs and their files."""
