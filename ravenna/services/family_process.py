"""One of the further processes of `ravenna serve --workers`. It stops when its input ends."""

import os
import pickle
import signal
import socket
import sys
import threading

from ravenna.errors import RavennaError
from ravenna.services.serve import serve


def main() -> None:
    def watch() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    settings, descriptor = pickle.load(sys.stdin.buffer)
    threading.Thread(target=watch, daemon=True).start()
    try:
        serve(settings, listener=socket.socket(fileno=descriptor))
    except RavennaError as error:
        sys.exit(f"ravenna: {error}")


if __name__ == "__main__":
    main()
