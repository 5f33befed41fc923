"""The program that stands in for `python -P -m MODULE` as a server's child. See child_forker.py.

It runs with no site-packages, and imports only modules that are written in C, so it starts in a few
milliseconds.
"""

import _socket
import marshal
import posix
import sys

SIGKILL = 9

proxy, *flags, module = sys.argv
assert flags == ["-P", "-m"], sys.argv

request = marshal.dumps((proxy, module, posix.environ, posix.getcwd(), posix.nice(0)))
standard_files = b"".join(descriptor.to_bytes(4, sys.byteorder) for descriptor in range(3))
connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
connection.connect(f"{proxy}.socket")
connection.sendmsg([request], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, standard_files)])
posix.closerange(0, 3)  # The server must see them close when the fork closes them.

connection.recv(16)  # The fork has started.
status = connection.recv(1)
if not status:  # The fork was killed.
    posix.kill(posix.getpid(), SIGKILL)
posix._exit(status[0])
