"""The asyncio twin of the client. Its public names are exported by `ravenna.client`.

Only `connections` is written by hand. `make proto` generates each other module from the one of the same name
in the package above: see scripts/generate_async_client/.
"""
