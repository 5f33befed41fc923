"""The services of the public API, by name."""

from ravenna.proto import (
    api_pb2,
    changes_pb2,
    checks_pb2,
    contents_pb2,
    events_pb2,
    hooks_pb2,
    overlaps_pb2,
    recall_pb2,
)

SERVICES = {
    name: service
    for module in (
        api_pb2,
        contents_pb2,
        changes_pb2,
        checks_pb2,
        events_pb2,
        hooks_pb2,
        overlaps_pb2,
        recall_pb2,
    )
    for name, service in module.DESCRIPTOR.services_by_name.items()
}
