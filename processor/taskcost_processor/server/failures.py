"""How each failure is told to a sender. Whatever is not the request's own fault must be one that senders retry."""

from typing import NamedTuple

from grpc import StatusCode

from taskcost_processor.errors import NotFound, StoreUnavailable, UserError
from taskcost_processor.publish.health import log_failure
from taskcost_processor.receive.limits import TooLarge
from taskcost_processor.receive.otlp_json import OtherSignal
from taskcost_processor.server.access import Forbidden, Unauthenticated

# Python's exporters drop a batch at once if the wait is longer than the ten seconds that they have.
RETRY_SECONDS = 1


class Busy(Exception):
    """The processor holds as much as it safely can."""


class WrongMethod(UserError):
    pass


class UnsupportedType(UserError):
    pass


class Failure(NamedTuple):
    http: int
    grpc: StatusCode
    result: str  # the label under which it is counted
    message: str = ""


_RETRYABLE = Failure(503, StatusCode.UNAVAILABLE, "unavailable")
_KINDS: dict[type[Exception], Failure] = {
    Unauthenticated: Failure(401, StatusCode.UNAUTHENTICATED, "denied"),
    Forbidden: Failure(403, StatusCode.PERMISSION_DENIED, "denied"),
    NotFound: Failure(404, StatusCode.NOT_FOUND, "refused"),
    OtherSignal: Failure(404, StatusCode.UNIMPLEMENTED, "refused"),
    WrongMethod: Failure(405, StatusCode.UNIMPLEMENTED, "refused"),
    TooLarge: Failure(413, StatusCode.RESOURCE_EXHAUSTED, "refused"),
    UnsupportedType: Failure(415, StatusCode.INVALID_ARGUMENT, "refused"),
    UserError: Failure(400, StatusCode.INVALID_ARGUMENT, "refused"),
    Busy: _RETRYABLE,
}


def failure_of(error: Exception) -> Failure:
    for kind, failure in _KINDS.items():
        if isinstance(error, kind):
            return failure._replace(message=str(error))
    log_failure("answer a request", error)
    why = (
        error if isinstance(error, StoreUnavailable) else f"the processor failed ({type(error).__name__}; see its log)"
    )
    return _RETRYABLE._replace(message=f"{why}. Try again.")
