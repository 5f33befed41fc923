"""Let the layers above keep something for each open repository, which goes when the repository does."""

from collections.abc import Callable
from typing import Generic, TypeVar

from ravenna.replica.state.repository import Repository

T = TypeVar("T")


class PerRepository(Generic[T]):
    """A function from a repository to a value that is made at the first call, and is then the same.

    The repository holds the value, so this layer need not know what the others keep.
    """

    def __init__(self, make: Callable[[Repository], T]) -> None:
        self._make = make

    def __call__(self, repository: Repository) -> T:
        """Return the repository's value, and make it if this is the first call."""
        value: T | None = repository.attachments.get(self)
        if value is None:
            value = self._make(repository)
            repository.attachments[self] = value
        return value
