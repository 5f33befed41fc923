"""Read a repository with no clone: the Contents service of the public API.

- `calls`: what all calls share, and how their pages continue.
- `ref_calls`, `branch_calls`, `file_calls` and `commit_calls`: the calls, which `service` puts together.
- `files`: walk trees and read files, in process.
- `lines`: cut a range of lines out of a file.
- `globs`: find files by their paths.
- `last_commits`: find the commit that last changed each entry of a directory.
- `read_ahead`: keep what git lists beyond a page, for the next pages.
- `log`: choose and describe the commits of a log.
- `log_filters`: narrow a log by author, text and date.
- `actors`: find the commits that an actor has pushed or landed.
- `tracing`: find the move by which a commit came to a branch.
- `blame`: say which commit each line of a file comes from.
- `landed`: tell whether a commit has landed on a branch.
"""
