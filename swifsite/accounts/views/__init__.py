"""The pages for signing in and out, and the profile."""
