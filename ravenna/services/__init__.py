"""Servers, routing and the wiring of a node."""

import os

# Starting a child must not run gRPC's fork hooks. gRPC's own log lines are not structured, and repeat
# the errors that it raises.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "false")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
# NumPy would start a thread for each core, for matrix products that Ravenna never makes.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
