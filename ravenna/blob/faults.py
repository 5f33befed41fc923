"""What a failed request to a cloud store means. An SDK's own text can hold a URL with a SAS, or a
signature, so it is searched but never repeated."""

import re

_MISSING = {"BlobNotFound", "NoSuchKey"}
_CONDITION_FAILED = {"BlobAlreadyExists", "ConditionNotMet", "PreconditionFailed"}
# S3 answers 409 while a rival's conditional write is under way, and that write may yet fail.
_PASSING_STATUSES = {408, 409, 429, 500, 502, 503, 504}
_NETWORK_CAUSES = {
    "certificate": "its TLS certificate is not trusted",
    "dns error|ClientConnectorDNSError": "its host name is not found",
    "Connection refused|Connect call failed": "it refuses connections",
    "timed out|TimeoutError": "it does not answer",
}


class Fault(Exception):
    """One request failed. If the failure is `passing`, the same request may work in a moment."""

    def __init__(self, cause: str, passing: bool = False) -> None:
        super().__init__(cause)
        self.passing = passing


class Missing(Fault):
    pass


class ConditionFailed(Fault):
    pass


class PastTheEnd(Fault):
    pass


def answered(status: int, code: str) -> Fault:
    """Only the store's own code for it shows that a blob is missing: anyone on the way can say 404."""
    answer = f"{status} {code}" if re.fullmatch("[A-Za-z]{1,64}", code) else str(status)
    if code == "ContainerNotFound":
        return Fault("the container does not exist")
    if code == "NoSuchBucket":
        return Fault("the bucket does not exist")
    if status in (401, 403) or code in ("ExpiredToken", "InvalidToken"):
        return Fault(f"it refuses the credentials ({answer})")
    cause = f"it answers {answer}"
    if code in _MISSING:
        return Missing(cause)
    if code in _CONDITION_FAILED:
        return ConditionFailed(cause)
    if status == 416:
        return PastTheEnd(cause)
    return Fault(cause, passing=status in _PASSING_STATUSES or code == "RequestTimeout")


def unanswered(text: str) -> Fault:
    causes = (cause for pattern, cause in _NETWORK_CAUSES.items() if re.search(pattern, text))
    return Fault(next(causes, "the connection to it failed"), passing=True)
