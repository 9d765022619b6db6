"""The refusals that the service gives, each with its HTTP status."""


class Refusal(Exception):
    status = 400


class Unauthorized(Refusal):
    status = 401


class Forbidden(Refusal):
    status = 403


class NotFound(Refusal):
    status = 404


class Conflict(Refusal):
    status = 409


class TooLarge(Refusal):
    status = 413


class Unavailable(Refusal):
    status = 503


class StartupError(Exception):
    """The server can't start, for a reason that its operator can mend."""


class HomeTaken(StartupError):
    """Another server runs on this home, or is starting or stopping."""
