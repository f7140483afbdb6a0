"""The pages of WDL runs and their calls."""
