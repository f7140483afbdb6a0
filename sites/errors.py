class SiteFault(Exception):
    """A site cannot serve a login just now. The login is held, and no job is blamed."""
