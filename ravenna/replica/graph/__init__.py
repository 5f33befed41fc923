"""Read a repository's object graph: revisions, ancestry, trees, file contents, and what the refs reach.

Nothing here changes a ref or a pack. The modules, in reading order:

- `objects`: `ObjectGraph`, the commits and trees that one job reads, and the objects that it creates.
- `peeling`: follow an annotated tag to its target.
- `commit_walks`: the walks of history behind fetch negotiation and fast-forward checks.
- `tree_changes`: the files in which two trees differ.
- `divergence`: the counts of commits by which two histories differ.
- `git_queries`: diffs, searches and the harder walks of history, which C git does.
- `attributes`: what the `.gitattributes` files of a tree say of a path.
- `file_content`: stream a blob, or a range of it, with every byte verified.
- `reachability/`: which objects the refs reach.
- `bans`: which stored objects reach a banned one, until its purge has ended.
- `visibility`: which refs and objects one caller may read.
- `snapshot/`: a repository at one version, which is where a call of the API starts.
"""
