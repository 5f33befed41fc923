"""Everything that makes a server out of the packages below it.

- `node`: one server process: its settings, the wiring of its roles, its child processes and its logs.
- `frontend`: what clients talk to, over HTTP and gRPC.
- `cluster`: how nodes find each other, and route requests to each other.

Importing this package sets the variables below, which gRPC and NumPy read when they are loaded.
"""

import os

# Starting a child must not run gRPC's fork hooks. gRPC's own log lines are not structured, and repeat
# the errors that it raises.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "false")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
# NumPy would start a thread for each core, for matrix products that Ravenna never makes.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
