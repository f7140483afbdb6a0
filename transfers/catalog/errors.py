"""The errors that the catalog reports to users."""


class Refused(Exception):
    """The catalog cannot do what was asked. The message is one line, for the user."""


class Absent(Refused):
    pass


class Taken(Refused):
    pass
