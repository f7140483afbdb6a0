"""The client's errors."""


class ClientError(Exception):
    """The message is one line, for the user."""


class UsageError(ClientError):
    pass


class Unreachable(ClientError):
    """The server did not answer. A request that was sent may still have been carried out."""


class NoReply(Unreachable):
    """The request may have been sent, and no reply came."""


class NotFound(ClientError):
    """There is no such workflow, job, site, rule or log."""
