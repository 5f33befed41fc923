"""Load the settings that `services/node/options.py` declares: from flags, else variables, else a TOML file.

This imports the server's libraries, so only the commands that open the stores import it, as they run.
"""

import os
import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_settings import InitSettingsSource

from ravenna.cli.common import read_text
from ravenna.cli.stores import flag_name
from ravenna.errors import InvalidArgument, show
from ravenna.layout import VARIABLE_PREFIX
from ravenna.refcas.etcd_client import EtcdAccess
from ravenna.services.node.options import Options, Trait
from ravenna.services.node.settings import Settings, etcd_access
from ravenna.units import MIB

_NOT_SETTINGS = ("config", "url", "token")  # These have variables too. The last two are the client's.
_FILE_BYTES_MAX = 1 * MIB
# How like a setting's variable another must be to count as misspelt. Only near misses do, since Kubernetes
# makes many variables from the name of a service.
_MISSPELT_SIMILARITY_MIN = 0.88


class Config(Options):
    """The settings as one run of a command was given them."""

    @classmethod
    def load(cls, file: Path | None, flags: Mapping[str, object]) -> "Config":
        """Merge the flags, the environment and the file. A flag that is None was not given.

        Raises `InvalidArgument`, which names the flag, variable or key at fault.
        """
        given: dict[str, Any] = {name: value for name, value in flags.items() if value is not None}
        from_file = _read_file(file) if file else {}
        _refuse_blank_flags_and_variables(given)

        # Pydantic takes its sources from the class, so each file needs a class of its own.
        class WithFile(Config):
            @classmethod
            def settings_customise_sources(cls, settings_cls: Any, *_: Any, **sources: Any) -> Any:
                file_source = InitSettingsSource(settings_cls, from_file)
                return sources["init_settings"], sources["env_settings"], file_source  # The first wins.

        try:
            return WithFile(**given)
        except ValidationError as error:
            # Pydantic's own text would show the value, which may be a secret.
            problem = error.errors()[0]
            source = _source_of(str(problem["loc"][0]), given, file)
            cause = problem["msg"].removeprefix("Value error, ")
            raise InvalidArgument(f"bad {source}: {cause[0].lower()}{cause[1:]}") from None

    @property
    def etcd_access(self) -> EtcdAccess | None:
        """How to reach etcd, or None if the log is not there."""
        return etcd_access(self)

    def for_node(self) -> Settings:
        """Make the settings of a server. Raises `InvalidArgument` if the options do not fit together."""
        # As plain `Options`, which can be pickled for the further workers.
        options = Options.model_construct(**dict(self))
        return Settings.from_options(options, _misspelt_variables())


def _variable_name(setting: str) -> str:
    return VARIABLE_PREFIX + setting.upper()


def _has_trait(setting: str, trait: Trait) -> bool:
    return trait in Options.model_fields[setting].metadata


def _source_of(setting: str, flags: Mapping[str, object], file: Path | None) -> str:
    """Name the flag, variable or key from which a setting got its value."""
    if setting in flags:
        return flag_name(setting)
    if os.environ.get(_variable_name(setting)):
        return _variable_name(setting)
    return f"{setting} in {file}"


def _misspelt_variables() -> tuple[str, ...]:
    known = {_variable_name(name) for name in (*Options.model_fields, *_NOT_SETTINGS)}
    return tuple(
        name
        for name in os.environ
        if name not in known and get_close_matches(name, known, n=1, cutoff=_MISSPELT_SIMILARITY_MIN)
    )


def _refuse_blank_flags_and_variables(flags: Mapping[str, object]) -> None:
    for name in Options.model_fields:
        if name in flags:
            _refuse_blank(name, flags[name], flag_name(name))
        else:
            _refuse_blank(name, os.environ.get(_variable_name(name)), _variable_name(name))


def _refuse_blank(setting: str, value: object, source: str) -> None:
    if _has_trait(setting, Trait.NEVER_BLANK) and isinstance(value, str) and not value.strip():
        raise InvalidArgument(f"{source} is set but empty; give it a value, or leave it out")


def _read_file(file: Path) -> dict[str, Any]:
    """Read the settings in a TOML file, by their names. A key may also be spelled like its flag."""
    values: dict[str, Any] = {}
    for key, value in _parse_toml(file).items():
        name = key.lower().replace("-", "_")
        if name not in Options.model_fields:
            advice = _advice_on_unknown_key(name, value)
            raise InvalidArgument(f"unknown key '{show(key.encode())}' in {file}{advice}")
        if name in values:
            raise InvalidArgument(f"{name} is set twice in {file}")
        _refuse_blank(name, value, f"{name} in {file}")
        if _has_trait(name, Trait.PATH) and isinstance(value, str):
            value = file.parent / os.path.expanduser(value.strip())
        values[name] = value
    # Any other empty value counts as not set, as an empty variable does.
    return {name: value for name, value in values.items() if value != ""}


def _parse_toml(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as source:
            data = source.read(_FILE_BYTES_MAX + 1)
        if len(data) > _FILE_BYTES_MAX:
            raise InvalidArgument(f"{file} is too large to be a file of settings")
        return tomllib.loads(read_text(data, str(file)))
    except OSError as error:
        raise InvalidArgument(f"cannot read {file}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InvalidArgument(f"{file} is not valid TOML: {error}") from None


def _advice_on_unknown_key(name: str, value: object) -> str:
    if isinstance(value, dict):
        return "; the file has no [sections]"
    similar = get_close_matches(name, Options.model_fields, n=1)
    return f"; did you mean {similar[0]}?" if similar else ""
