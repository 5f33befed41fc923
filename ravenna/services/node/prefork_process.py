"""The main program of each further worker of `ravenna serve --workers`, which `prefork.py` starts."""

import os
import sys

from ravenna.concurrency import messages
from ravenna.errors import RavennaError
from ravenna.services.node.serve import serve


def main() -> None:
    """Serve with the settings that the first worker sends, until SIGTERM or until that worker has gone."""
    settings = messages.receive_from_parent()
    # No graceful stop: the first worker was killed, and its successor needs the port and the data folder.
    messages.on_parent_exit(lambda: os._exit(1))
    try:
        serve(settings)
    except RavennaError as error:
        sys.exit(f"ravenna: {error}")


if __name__ == "__main__":
    main()
