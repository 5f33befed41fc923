"""The protobuf messages, and the code that goes with them.

The `*_pb2` modules are generated from proto/ by `make proto`. These are written by hand:
- `public`: the services of the public API.
- `spelling`: how the API writes Git's names as text.
- `pages`: splitting a long response into pages.
- `conflict_text`: the short form of a conflict, as git and the commands print it.
- `envelope`: the format version and checksum of every stored record.
"""
