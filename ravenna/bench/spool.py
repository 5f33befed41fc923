"""Requests that are built before the clock starts, and kept in a file until they are sent.

Building a push costs the generator about as much as sending it, and the generator may share its cores
with the server. In a file, the millions of pushes of a long run take none of the generator's memory.
"""

import os
import tempfile
from collections.abc import Iterable, Iterator

from ravenna.errors import Unavailable

_LENGTH_BYTES = 4


class Spool:
    """One nameless temporary file, in which each client has a run of requests, each after its length."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115

    def close(self) -> None:
        """Free the file. The iterators from `store` cannot be read afterwards."""
        self._file.close()

    def store(self, requests: Iterable[bytes]) -> Iterator[bytes]:
        """Write all of the requests now. The iterator that is returned reads them back, one at a time."""
        start = self._file.tell()
        try:
            for request in requests:
                self._file.write(len(request).to_bytes(_LENGTH_BYTES) + request)
            self._file.write(bytes(_LENGTH_BYTES))  # A length of zero ends the run.
            self._file.flush()
        except OSError as error:
            raise Unavailable(f"cannot keep the prepared pushes in {self._directory}: {error}") from None
        return self._read(start)

    def sync(self) -> None:
        """Write the file out now. Otherwise the kernel does so during the run, and holds up the server."""
        os.fsync(self._file.fileno())

    def _read(self, offset: int) -> Iterator[bytes]:
        descriptor = self._file.fileno()
        length = int.from_bytes(os.pread(descriptor, _LENGTH_BYTES, offset))
        while length:
            # One read gets a request, and the length of the next.
            offset += _LENGTH_BYTES
            record = os.pread(descriptor, length + _LENGTH_BYTES, offset)
            yield record[:length]
            offset += length
            length = int.from_bytes(record[length:])
