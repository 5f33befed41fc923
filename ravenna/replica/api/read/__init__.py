"""Read a repository with no clone: the Contents service of the public API.

- `service`: the calls, and how their pages continue.
- `files`: walk trees and read files, in process.
- `log`: choose and describe the commits of a log.
"""
