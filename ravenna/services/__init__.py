"""Servers, routing and the wiring of a node."""

import os

# uvloop starts children with a real fork, which would run gRPC's fork hooks. gRPC's own log lines
# are not structured, and repeat the errors that it raises.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "false")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
