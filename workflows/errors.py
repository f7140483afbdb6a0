"""The errors that the API and the pages show to the user."""


class Invalid(Exception):
    """A request that cannot be carried out. The message is one line, for the user."""


class NotFound(Invalid):
    pass


class NameTaken(Invalid):
    pass
