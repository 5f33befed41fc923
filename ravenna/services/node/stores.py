"""Open the log store that an operator names."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

from ravenna.refcas.etcd import EtcdLog
from ravenna.refcas.etcd_client import EtcdAccess, EtcdClient
from ravenna.refcas.logstore import LogStore
from ravenna.refcas.sqlite import SqliteLog
from ravenna.runtime import Runtime, ThreadPool

SQLITE_FILE = "log.sqlite"


@asynccontextmanager
async def open_log(where: EtcdAccess | Path, runtime: Runtime) -> AsyncIterator[LogStore]:
    """Open the log store on etcd, or else the SQLite one in a data folder, for the length of the block."""
    if isinstance(where, EtcdAccess):
        client = EtcdClient(where, runtime)
        try:
            yield EtcdLog(client)
        finally:
            await client.close()
        return
    with closing(ThreadPool(1, "log")) as thread:
        log = SqliteLog(where / SQLITE_FILE, thread)
        await log.open()
        try:
            yield log
        finally:
            await log.close()
