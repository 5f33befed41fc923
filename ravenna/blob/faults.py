"""Tell what a failed request to a cloud store means.

An SDK's own text can hold a URL with a SAS, or a signature. So it is searched, but never repeated.
"""

import re
from http import HTTPStatus

# The error codes of Azure and of S3
_MISSING_CODES = {"BlobNotFound", "NoSuchKey"}
_CONDITION_FAILED_CODES = {"BlobAlreadyExists", "ConditionNotMet", "PreconditionFailed"}
_BAD_TOKEN_CODES = {"ExpiredToken", "InvalidToken"}
# S3 responds 409 while a rival's conditional write is under way, and that write may yet fail.
_TRANSIENT_STATUSES = {408, 409, 429, 500, 502, 503, 504}
# For each pattern in an SDK's text, what to tell the operator
_NETWORK_CAUSES = {
    "certificate": "its TLS certificate is not trusted",
    "dns error|ClientConnectorDNSError": "its host name is not found",
    "Connection refused|Connect call failed": "it refuses connections",
    "timed out|TimeoutError": "it does not answer",
}


class Fault(Exception):
    """One request has failed. If the failure is transient, the same request may work in a moment."""

    def __init__(self, cause: str, is_transient: bool = False) -> None:
        super().__init__(cause)
        self.is_transient = is_transient


class Missing(Fault):
    """The store says that there is no such blob."""


class ConditionFailed(Fault):
    """A conditional write found the key taken, or the blob changed."""


class PastTheEnd(Fault):
    """The range that was asked for starts at or after the blob's end."""


class StoodStill(Fault):
    """S3 has ended a write whose body stopped coming."""


class UploadOver(Fault):
    """S3 knows no such multipart upload: it has been completed, or aborted."""


def fault_of_response(status: int, code: str) -> Fault:
    """Classify an error response, by its HTTP status and the store's error code.

    Only the store's own code for it shows that a blob is missing, since anyone on the way can say 404.
    """
    is_safe_to_repeat = re.fullmatch("[A-Za-z]{1,64}", code)
    response = f"{status} {code}" if is_safe_to_repeat else str(status)
    if code == "ContainerNotFound":
        return Fault("the container does not exist")
    if code == "NoSuchBucket":
        return Fault("the bucket does not exist")
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN) or code in _BAD_TOKEN_CODES:
        return Fault(f"it refuses the credentials ({response})")

    cause = f"it answers {response}"
    if code in _MISSING_CODES:
        return Missing(cause)
    if code in _CONDITION_FAILED_CODES:
        return ConditionFailed(cause)
    if status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
        return PastTheEnd(cause)
    if code == "NoSuchUpload":
        return UploadOver(cause)
    if code == "RequestTimeout":  # Its status is 400.
        return StoodStill(cause, is_transient=True)
    return Fault(cause, is_transient=status in _TRANSIENT_STATUSES)


def fault_of_network(sdk_text: str) -> Fault:
    """Classify a request that got no response. The text decides only the wording, since all are transient."""
    for pattern, cause in _NETWORK_CAUSES.items():
        if re.search(pattern, sdk_text):
            return Fault(cause, is_transient=True)
    return Fault("the connection to it failed", is_transient=True)
