"""Turn a stored status into the API's message. Pure."""

from ravenna.proto import checks_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.runtime import time_text

STATE_NAMES = {
    pb.Status.PENDING: "pending",
    pb.Status.SUCCESS: "success",
    pb.Status.FAILURE: "failure",
    pb.Status.ERROR: "error",
}


def describe_status(status: pb.Status) -> api.Status:
    """Describe a status for the API."""
    return api.Status(
        commit=status.commit.hex(),
        check=status.check,
        state=STATE_NAMES[status.state],
        description=status.description,
        link=status.link,
        output=status.output,
        actor=status.actor,
        time=time_text(status.time_ms),
        version=status.version,
    )


def summarize_status(status: pb.Status) -> api.Status:
    """Describe a status for a log or an event. It lacks the output, which is large and may be private."""
    described = describe_status(status)
    described.ClearField("output")
    return described
