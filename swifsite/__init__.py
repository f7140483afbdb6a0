"""The Django project. This file imports nothing, so that the clients start quickly."""
