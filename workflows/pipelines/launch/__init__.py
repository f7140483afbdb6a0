"""Launching a ready process instance: its throttles, its evaluated settings, and its attempt's environment."""
