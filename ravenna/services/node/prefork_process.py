"""One of the further processes of `ravenna serve --workers`. It ends when its input does."""

import os
import pickle
import sys
import threading

from ravenna.errors import RavennaError
from ravenna.services.node.serve import serve


def main() -> None:
    def watch() -> None:
        os.read(0, 1)
        os._exit(1)  # The first was killed, and its successor needs the port and the folder.

    settings = pickle.load(sys.stdin.buffer)
    threading.Thread(target=watch, daemon=True).start()
    try:
        serve(settings)
    except RavennaError as error:
        sys.exit(f"ravenna: {error}")


if __name__ == "__main__":
    main()
