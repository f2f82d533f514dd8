"""The two kinds of failure that a user or a sender is told about. Each message is one line: cause, then remedy."""


class UserError(Exception):
    """Asking again will not help."""


class NotFound(UserError):
    pass


class StoreUnavailable(Exception):
    """Nothing was stored, and asking again may help."""
