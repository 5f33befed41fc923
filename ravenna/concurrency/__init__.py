"""The shared mechanisms for caching, batching, sharing load fairly and running child processes.

Doing work once:
- `lru`: the cache that drops what was least recently used.
- `batcher`: the loop for group commit.
- `shared_check`, `shared_run`: one run of a check, or of a long job, for many callers.
- `fan_out`: the same work for many items, a few at a time.
- `reporting`: long work as a stream of its reports.

Sharing load between repositories and tokens:
- `flow`: whose work a task is doing.
- `fair_queue`: a queue in which flows take turns.
- `budget`: a bound past which requests are refused.
- `semaphore`: a bound past which requests wait.
- `token_bucket`: a bound on a rate.

Child processes:
- `child_process`: starting and ending any program.
- `messages`: the protocol between a server and its Python children.
- `supervisor`: restarting a child that must always run.
"""
