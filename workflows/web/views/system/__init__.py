"""The pages under “Sites and system”."""
