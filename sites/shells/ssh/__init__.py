"""Reaching another host through ssh. shell.py is the place to start."""
