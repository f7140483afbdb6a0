"""Decides which jobs start, where and in what order, and completes their attempts. Begin at new_attempts.py."""
