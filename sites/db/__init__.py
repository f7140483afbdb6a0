"""Helpers that make SQLite and MySQL behave alike, and be quick with many rows. There are no models here."""
