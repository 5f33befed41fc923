"""The Repositories service, put together from its parts."""

from ravenna.replica.api.repositories.create_calls import CreateCalls
from ravenna.replica.api.repositories.list_calls import ListCalls
from ravenna.replica.api.repositories.name_calls import NameCalls
from ravenna.replica.api.repositories.settings_calls import SettingsCalls


class RepositoriesService(CreateCalls, ListCalls, SettingsCalls, NameCalls):
    """Implements the Repositories service of `api.proto`, with one method for each call."""
