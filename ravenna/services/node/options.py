"""Every setting that an operator can give a node, each declared once.

A field named `cache_size` is the flag `--cache-size`, the variable RAVENNA_CACHE_SIZE, and the key
`cache_size` or `cache-size` in a TOML file. To add a setting, add a field with its `Flag` and its default,
read it as `settings.options.NAME`, and describe it in docs/configuration.md. `cli/stores.py` makes the flags
from these fields, and `cli/config.py` loads their values.

These classes check each value alone. `settings.py` checks how the values fit together.
"""

import enum
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic_settings import BaseSettings, SettingsConfigDict

from ravenna.errors import RavennaError
from ravenna.layout import VARIABLE_PREFIX, default_data_folder
from ravenna.limits import Limits
from ravenna.services.cluster.address import Address
from ravenna.services.cluster.placement import ROLES
from ravenna.units import GIB, parse_bytes, parse_milliseconds, parse_seconds


@dataclass(frozen=True)
class Flag:
    """Gives a setting a flag on the command line, and says how `--help` shows it."""

    metavar: str | None  # None for a switch, which takes no value
    help: str
    default_text: str = ""  # for a default that is not best shown as its own value


class Trait(enum.Enum):
    """Something about a setting that matters to how it is loaded."""

    # A blank value is refused. It is mostly a secret or a path that failed to arrive, and to take it as not
    # set would mean another token, another store, or no TLS.
    NEVER_BLANK = enum.auto()
    # In a TOML file, a relative path starts at that file's directory.
    PATH = enum.auto()


def _parsed_by(parse: Callable[[str], object]) -> BeforeValidator:
    """Make a validator that parses a value as text, whatever type a TOML file gave it."""

    def validate(value: object) -> object:
        try:
            return parse(str(value))
        except RavennaError as error:
            raise ValueError(str(error)) from None

    return BeforeValidator(validate)


def _absolute(path: Path) -> Path:
    return Path(os.path.expanduser(str(path).strip())).absolute()


def _distinct_items(value: object) -> tuple[str, ...]:
    """Split a text, or a TOML list of texts, at commas and spaces."""
    text = " ".join(map(str, value)) if isinstance(value, list) else str(value)
    items = tuple(dict.fromkeys(text.replace(",", " ").split()))
    if not items:
        raise ValueError("it is empty")
    return items


def _timeout_seconds(text: str) -> int:
    seconds = parse_seconds(text)
    if not 1 <= seconds <= 86400:
        raise ValueError(f"'{text}' is not between 1s and 1d")
    return seconds


def _staleness_seconds(text: str) -> float:
    milliseconds = parse_milliseconds(text)
    if milliseconds and not 100 <= milliseconds <= 3_600_000:
        raise ValueError(f"'{text}' is not 0s, or between 100ms and 1h")
    return milliseconds / 1000


_Path = Annotated[Path, AfterValidator(_absolute)]
_Directory = Annotated[_Path, Trait.PATH, Trait.NEVER_BLANK]
_OptionalFile = Annotated[_Path | None, Trait.PATH, Trait.NEVER_BLANK]
_Address = Annotated[Address, _parsed_by(Address.parse)]
_Items = Annotated[tuple[str, ...], BeforeValidator(_distinct_items)]
_TimeoutSeconds = Annotated[int, _parsed_by(_timeout_seconds)]
# A secret gets no flag, which would show in the list of processes.
_Secret = Annotated[str, Field(repr=False), Trait.NEVER_BLANK]


class StoreOptions(BaseSettings):
    """The settings that name an installation's stores, which `move`, `restore` and `export` take too."""

    model_config = SettingsConfigDict(
        env_prefix=VARIABLE_PREFIX,
        env_ignore_empty=True,
        enable_decoding=False,  # A variable that holds a list is plain text, and not JSON.
        str_strip_whitespace=True,
        validate_default=False,
    )

    data: Annotated[_Directory, Flag("DIR", "The data folder.")] = Field(default_factory=default_data_folder)
    blob: Annotated[
        str | None,
        Flag("URL", "file:///PATH, az://CONTAINER/PREFIX or s3://BUCKET/PREFIX.", default_text="DATA/blobs"),
        Trait.NEVER_BLANK,
    ] = None
    etcd: Annotated[
        _Items | None, Flag("HOST:PORT,...", "Keep the log there, and not in DATA."), Trait.NEVER_BLANK
    ] = None
    etcd_ca: Annotated[_OptionalFile, Flag("FILE", "Use TLS with etcd, and trust this CA.")] = None
    etcd_cert: Annotated[_OptionalFile, Flag("FILE", "A client certificate for etcd.")] = None
    etcd_key: Annotated[_OptionalFile, Flag("FILE", "Its key.")] = None
    etcd_user: Annotated[str, Flag("NAME", "Its password is RAVENNA_ETCD_PASSWORD."), Trait.NEVER_BLANK] = ""
    etcd_password: _Secret = ""


class Options(StoreOptions):
    """All of the settings of `ravenna serve`, in the order of its `--help`."""

    listen: Annotated[_Address, Flag("HOST:PORT", "For HTTP.")] = Address("127.0.0.1", 8420)
    grpc_listen: Annotated[
        _Address | None, Flag("HOST:PORT", "For gRPC.", default_text="the HTTP port + 1")
    ] = None
    advertise: Annotated[_Address | None, Flag("HOST:PORT", "Where other nodes reach the gRPC port.")] = None
    roles: Annotated[
        _Items | None, Flag("ROLE,...", f"Some of {','.join(ROLES)}.", default_text="all it can")
    ] = None
    join: Annotated[
        _Address | None,
        Flag("HOST:PORT", "The gRPC port of the process that holds the SQLite log."),
        Trait.NEVER_BLANK,
    ] = None
    read_only: Annotated[bool, Flag(None, "This replica serves only reads.")] = False
    max_staleness: Annotated[
        float,
        _parsed_by(_staleness_seconds),
        Flag("DURATION", "Answer reads from state up to this old.", default_text="0s, exact"),
    ] = 0
    presign: Annotated[bool, Flag(None, "Send LFS downloads to a cloud store itself.", default_text="on")] = (
        True
    )
    tls_cert: Annotated[
        _OptionalFile, Flag("FILE", "Serve both ports with TLS. Links between nodes need none.")
    ] = None
    tls_key: Annotated[_OptionalFile, Flag("FILE", "Its key.")] = None
    tls_ca: Annotated[_OptionalFile, Flag("FILE", "The CA of other nodes' certificates.")] = None
    compactors: Annotated[
        int, Field(ge=0, le=64), Flag("N", "Processes that merge packs and collect garbage.")
    ] = 1
    workers: Annotated[
        int, Field(ge=1, le=256), Flag("N", "Processes that serve requests, to use more cores.")
    ] = 1
    disk_reserve: Annotated[
        int,
        _parsed_by(parse_bytes),
        Flag(
            "SIZE",
            "Space that writes must leave free, up to an eighth of the disk.",
            default_text=f"{Limits.node.disk_reserve_bytes_max // GIB}GiB",
        ),
    ] = Limits.node.disk_reserve_bytes_max
    cache_size: Annotated[
        int,
        _parsed_by(parse_bytes),
        Flag("SIZE", "Of the disk cache.", default_text=f"{Limits.objects.cache_bytes_max // GIB}GiB"),
    ] = Limits.objects.cache_bytes_max
    idle_timeout: Annotated[
        _TimeoutSeconds,
        Flag("DURATION", "How long a client may be silent.", f"{Limits.http.client_idle_seconds:g}s"),
    ] = int(Limits.http.client_idle_seconds)
    shutdown_timeout: Annotated[
        _TimeoutSeconds,
        Flag("DURATION", "How long a stop waits for requests.", f"{Limits.node.shutdown_seconds:g}s"),
    ] = int(Limits.node.shutdown_seconds)
    admin_token: _Secret = ""
    cluster_secret: _Secret = ""
