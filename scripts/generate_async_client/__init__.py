"""Generate the asyncio client in ravenna/client/aio/ from the blocking one in ravenna/client/.

- `analysis` finds what waits for the server, starting from the hand-written `aio/connections.py`.
- `rewriting` puts `async` and `await` into those definitions, and keeps their comments.
- `__main__` writes the modules, or with --check fails if they are out of date.

Calls are matched by name, with no inference of types. So a client module must call what waits as `name()`,
`self.name()`, `transport.name()`, or on a variable that it has just set to a new instance; and not inside a
lambda or a generator expression. mypy checks the result, and so finds an `await` that was missed.
"""
