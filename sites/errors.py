class SiteFault(Exception):
    """A site cannot serve a login just now. The login is blocked, and no job is blamed."""
