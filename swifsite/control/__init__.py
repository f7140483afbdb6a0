"""Runs the loops on django-q2, and keeps them running."""
