"""The settings of the commands that open the stores: flags, else RAVENNA_* variables, else a TOML file."""

import os
import tomllib
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, cast

import click
from pydantic import AfterValidator, BeforeValidator, Field, ValidationError
from pydantic_settings import BaseSettings, InitSettingsSource, SettingsConfigDict

from ravenna.cli.common import duration, milliseconds, read_text, size
from ravenna.errors import InvalidArgument, RavennaError, show
from ravenna.layout import VARIABLE_PREFIX, default_data_folder
from ravenna.limits import MIB, Limits
from ravenna.refcas.etcd_client import EtcdAccess
from ravenna.services.cluster.address import Address
from ravenna.services.cluster.placement import REFCAS, ROLES
from ravenna.services.cluster.tls import Tls
from ravenna.services.node.settings import Settings

_NOT_SETTINGS = ("config", "url", "token")  # The last two are the client's.
_PATHS = ("data", "tls_cert", "tls_key", "tls_ca", "etcd_ca", "etcd_cert", "etcd_key")
# A blank one of these is mostly a secret or a path that failed to arrive. To take it as not set would
# mean another token, another store, or no TLS.
_NEVER_BLANK = (
    *_PATHS,
    "blob",
    "etcd",
    "join",
    "etcd_user",
    "etcd_password",
    "admin_token",
    "cluster_secret",
)
_FILE_BYTES_MAX = 1 * MIB


def _parsed(parse: Callable[[Any], object]) -> BeforeValidator:
    def validate(value: object) -> object:
        try:
            return parse(value)
        except (RavennaError, click.BadParameter) as error:
            raise ValueError(str(error)) from None

    return BeforeValidator(validate)


def _items(value: object) -> tuple[str, ...]:
    text = " ".join(map(str, value)) if isinstance(value, list) else str(value)
    if not (items := tuple(dict.fromkeys(text.replace(",", " ").split()))):
        raise ValueError("it is empty")
    return items


def _timeout(value: object) -> int:
    if not 1 <= (seconds := duration(str(value))) <= 86400:
        raise ValueError(f"'{value}' is not between 1s and 1d")
    return seconds


def _staleness(value: object) -> float:
    if (count := milliseconds(str(value))) and not 100 <= count <= 3_600_000:
        raise ValueError(f"'{value}' is not 0s, or between 100ms and 1h")
    return count / 1000


_File = Annotated[Path, AfterValidator(lambda path: Path(os.path.expanduser(str(path).strip())).absolute())]
_Address = Annotated[Address, _parsed(lambda value: Address.parse(str(value)))]
_Items = Annotated[tuple[str, ...], _parsed(_items)]
_Timeout = Annotated[int, _parsed(_timeout)]


class Config(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=VARIABLE_PREFIX,
        env_ignore_empty=True,
        enable_decoding=False,
        str_strip_whitespace=True,
        validate_default=False,
    )

    data: _File = Field(default_factory=default_data_folder)
    blob: str | None = None
    etcd: _Items | None = None
    etcd_ca: _File | None = None
    etcd_cert: _File | None = None
    etcd_key: _File | None = None
    etcd_user: str = ""
    listen: _Address = Address("127.0.0.1", 8420)
    grpc_listen: _Address | None = None
    advertise: _Address | None = None
    roles: _Items | None = None
    join: _Address | None = None
    read_only: bool = False
    max_staleness: Annotated[float, _parsed(_staleness)] = 0
    presign: bool = True
    tls_cert: _File | None = None
    tls_key: _File | None = None
    tls_ca: _File | None = None
    compactors: int = Field(1, ge=0, le=64)
    workers: int = Field(1, ge=1, le=256)
    cache_size: Annotated[int, _parsed(size)] = Limits.objects.cache_bytes_max
    idle_timeout: _Timeout = int(Limits.http.client_idle_seconds)
    shutdown_timeout: _Timeout = int(Limits.node.shutdown_seconds)
    # These have no flags, which would show in the list of processes.
    admin_token: str = Field("", repr=False)
    cluster_secret: str = Field("", repr=False)
    etcd_password: str = Field("", repr=False)

    @classmethod
    def load(cls, file: Path | None, flags: Mapping[str, object]) -> "Config":
        given = {name: value for name, value in flags.items() if value is not None}
        saved = _read(file) if file else {}
        for name in _NEVER_BLANK:
            if name in given:
                _refuse_blank(given[name], f"--{name.replace('_', '-')}")
            else:
                variable = VARIABLE_PREFIX + name.upper()
                _refuse_blank(os.environ.get(variable), variable)

        class FromFile(Config):
            @classmethod
            def settings_customise_sources(cls, settings_cls: Any, *_: Any, **sources: Any) -> Any:
                return (
                    sources["init_settings"],
                    sources["env_settings"],
                    InitSettingsSource(settings_cls, saved),
                )

        try:
            return FromFile(**cast(Any, given))
        except ValidationError as error:
            problem = error.errors()[0]
            name, cause = str(problem["loc"][0]), problem["msg"].removeprefix("Value error, ")
            if name in given:
                where = f"--{name.replace('_', '-')}"
            else:
                where = (
                    variable
                    if os.environ.get(variable := VARIABLE_PREFIX + name.upper())
                    else f"{name} in {file}"
                )
            raise InvalidArgument(f"bad {where}: {cause[0].lower()}{cause[1:]}") from None

    @property
    def etcd_access(self) -> EtcdAccess | None:
        if not self.etcd:
            return None
        return EtcdAccess(
            self.etcd, self.etcd_ca, self.etcd_cert, self.etcd_key, self.etcd_user, self.etcd_password
        )

    def for_node(self) -> Settings:
        if (self.tls_cert or self.tls_key or self.tls_ca) and not (self.tls_cert and self.tls_key):
            raise InvalidArgument("TLS needs both --tls-cert and --tls-key")
        possible = tuple(role for role in ROLES if role != REFCAS or not self.join)
        known = {VARIABLE_PREFIX + name.upper() for name in (*Config.model_fields, *_NOT_SETTINGS)}
        # Only near misses: Kubernetes makes many variables from the name of a service.
        unread = [
            name for name in os.environ if name not in known and get_close_matches(name, known, 1, 0.88)
        ]
        return Settings(
            data=self.data,
            listen=self.listen,
            grpc_listen=self.grpc_listen,
            advertise=self.advertise,
            blob=self.blob or None,
            etcd=self.etcd_access,
            join=self.join,
            roles=tuple(role.lower() for role in self.roles or possible),
            read_only=self.read_only,
            admin_token=self.admin_token or None,
            cluster_secret=self.cluster_secret or None,
            tls=Tls(str(self.tls_cert), str(self.tls_key), str(self.tls_ca or "")) if self.tls_cert else None,
            compactors=self.compactors,
            workers=self.workers,
            unread_variables=tuple(unread),
            limits=Limits().replace(
                cache_bytes_max=self.cache_size // self.workers,
                staleness_seconds_max=self.max_staleness,
                signed_url_seconds=Limits.lfs.signed_url_seconds if self.presign else 0,
                client_idle_seconds=self.idle_timeout,
                shutdown_seconds=self.shutdown_timeout,
            ),
        )


def _refuse_blank(value: object, where: str) -> None:
    if isinstance(value, str) and not value.strip():
        raise InvalidArgument(f"{where} is set but empty; give it a value, or leave it out")


def _read(file: Path) -> dict[str, Any]:
    """A key may be spelled like its flag. A relative path starts at the file's folder."""
    try:
        with file.open("rb") as source:
            data = source.read(_FILE_BYTES_MAX + 1)
        if len(data) > _FILE_BYTES_MAX:
            raise InvalidArgument(f"{file} is too large to be a file of settings")
        table = tomllib.loads(read_text(data, str(file)))
    except OSError as error:
        raise InvalidArgument(f"cannot read {file}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InvalidArgument(f"{file} is not valid TOML: {error}") from None
    values: dict[str, Any] = {}
    for key, value in table.items():
        if (name := key.lower().replace("-", "_")) not in Config.model_fields:
            close = get_close_matches(name, Config.model_fields, 1)
            advice = f"; did you mean {close[0]}?" if close else ""
            advice = "; the file has no [sections]" if isinstance(value, dict) else advice
            raise InvalidArgument(f"unknown key '{show(key.encode())}' in {file}{advice}")
        if name in values:
            raise InvalidArgument(f"{name} is set twice in {file}")
        if name in _NEVER_BLANK:
            _refuse_blank(value, f"{name} in {file}")
        if name in _PATHS and isinstance(value, str):
            value = file.parent / os.path.expanduser(value.strip())
        values[name] = value
    return {name: value for name, value in values.items() if value != ""}
