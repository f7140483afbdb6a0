"""Reaching another host through ssh. Start at shell.py, whose scripts the process in keeper.py runs."""
