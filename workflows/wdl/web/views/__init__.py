"""The views of WDL runs."""
