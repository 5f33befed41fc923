"""The Repositories service of the public API: create, list, configure, rename, delete and fork.

Each change is one transaction in the repository's log, and needs none of its objects. So it goes straight to
Ref-CAS, and not through the write pipeline.

A name has a *generation*, which changes whenever a repository gives the name up. A transaction that takes a
name carries the generation that was read, so it is refused if the name has changed hands since.
"""

from ravenna.replica.api.repositories.service import RepositoriesService

__all__ = ["RepositoriesService"]
