"""`TokenSpec`, made safe against a single string where it wants a list."""

from typing import TYPE_CHECKING, Any

from ravenna.proto import api_pb2 as api


class _MakesTokenSpecs(type):
    """The metaclass that lets a class stand in for the message `api.TokenSpec`.

    Protobuf takes a string for a list of its characters, so refs="" would mean all refs. A message cannot be
    subclassed to prevent that. So calling the stand-in makes a real message, and `isinstance` and the class's
    attributes are passed on to the real class.
    """

    def __call__(cls, **fields: Any) -> api.TokenSpec:
        for field in api.TokenSpec.DESCRIPTOR.fields:
            if field.is_repeated and isinstance(fields.get(field.name), str | bytes):
                fields[field.name] = [fields[field.name]]
        return api.TokenSpec(**fields)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, api.TokenSpec)

    def __getattr__(cls, name: str) -> Any:
        return getattr(api.TokenSpec, name)


if TYPE_CHECKING:
    TokenSpec = api.TokenSpec
else:

    class TokenSpec(metaclass=_MakesTokenSpecs):
        """What a token is to be, as in api.proto. A single string counts as a list of one."""
