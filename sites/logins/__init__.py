"""Users' logins at sites: who may have one, which one a job uses, and keeping it usable."""
