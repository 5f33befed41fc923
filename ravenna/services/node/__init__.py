"""One server process: its settings, the wiring of its roles, its child processes, its health and its logs.

In the order in which `ravenna serve` meets them:
- `options`, `settings`: what an operator can set, and what a process runs with.
- `serve`: the main function, which prepares the process and opens the stores.
- `data_folder`, `stores`, `logs`, `heap`, `open_files`: the parts of that preparation.
- `lifecycle`: starting a node on those stores, and stopping it.
- `roles`: building the Ref-CAS, replica, compactor and frontend of a node.
- `health`: what a node says of itself in its heartbeats.
- `start_check`, `live_copy`: finding what the blob store lacks, and knowing a copy of a running server.
- `folder_check`: telling a compactor on any node what that check has found.
- `backups`: opening a destination to write a backup, and starting on a folder that holds one.
- `disk_space`: keeping enough room to recover from a full disk.
- `compactors`, `compactor_config`, `compactor_process`: the compactors, which are child processes.
- `prefork`, `prefork_process`: the further workers of `--workers`.

`offline` opens the stores for the commands that need no server.
"""
