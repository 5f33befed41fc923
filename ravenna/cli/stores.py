"""The commands that open an installation's stores, and so take the server's settings as flags.

The settings are declared in `services/node/options.py`, which needs the server's libraries. Client commands
must start without those, so the flags are made only once click asks one of these commands for its parameters.
"""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ravenna.client.discovery import variable

if TYPE_CHECKING:
    from pydantic.fields import FieldInfo

    from ravenna.services.node.options import Flag

_CONFIG_VARIABLE = "RAVENNA_CONFIG"


class StoreCommand(click.Command):
    """A command with `--config` and the flags that name the stores. Pass it to `click.command` as `cls`.

    In place of those flags, the command's function gets the loaded `Config` as its argument `config`.
    """

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        # Click has stored the command's own parameters in an attribute, which would hide the property below.
        self._own_params: list[click.Parameter] = vars(self).pop("params")

    @cached_property
    def params(self) -> list[click.Parameter]:  # type: ignore[override]
        """`--config`, then a flag for each setting that has one, then the command's own parameters."""
        from ravenna.services.node.options import Flag

        config_option = click.Option(
            ["--config"],
            type=click.Path(path_type=Path),
            envvar=_CONFIG_VARIABLE,
            metavar="FILE",
            help="A TOML file of settings. Flags and RAVENNA_* variables come first.",
        )
        setting_options = [
            _click_option(name, field, annotation)
            for name, field in self._settings().items()
            for annotation in field.metadata
            if isinstance(annotation, Flag)
        ]
        return [config_option, *setting_options, *self._own_params]

    def invoke(self, ctx: click.Context) -> Any:
        """Load the settings, and run the command with them."""
        from ravenna.cli.config import Config

        variable(_CONFIG_VARIABLE)  # Click takes a blank one for none, and this refuses it.
        file = ctx.params["config"]
        if file:
            file = file.expanduser().absolute()
        flags = {name: ctx.params.pop(name) for name in self._settings() if name in ctx.params}
        ctx.params["config"] = Config.load(file, flags)
        return super().invoke(ctx)

    def _settings(self) -> dict[str, "FieldInfo"]:
        """The settings whose flags this command takes."""
        from ravenna.services.node.options import StoreOptions

        return StoreOptions.model_fields


class ServerCommand(StoreCommand):
    """A `StoreCommand` that takes the flags of all the server's settings."""

    def _settings(self) -> dict[str, "FieldInfo"]:
        from ravenna.services.node.options import Options

        return Options.model_fields


def flag_name(setting: str) -> str:
    """Spell a setting's name as its flag: `cache_size` is `--cache-size`."""
    return "--" + setting.replace("_", "-")


def _click_option(setting: str, field: "FieldInfo", flag: "Flag") -> click.Option:
    """Make a setting's flag. Click neither parses it nor knows its default, so None means not given."""
    default = field.get_default(call_default_factory=True)
    help_text = flag.help
    if flag.default_text or default:
        help_text += f"  [default: {flag.default_text or default}]"

    name = flag_name(setting)
    if flag.metavar:
        return click.Option([name], metavar=flag.metavar, help=help_text)
    if default:  # A switch that is on by default needs a way to turn it off.
        name += "/" + flag_name(f"no_{setting}")
    return click.Option([name], is_flag=True, default=None, help=help_text)
