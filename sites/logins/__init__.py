"""Users' logins at sites: who may have one, which one their work takes, and keeping it usable."""
