"""What a tool is, and how it calls the public API.

A tool is an async function of an `Api` and its arguments, which are a msgspec struct. The model reads the
function's docstring as the tool's description, and the struct as its schema, so both are written for it.
"""

import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from typing import Annotated, Any, get_type_hints

import msgspec
from google.protobuf.message import Message
from msgspec import Meta

from ravenna.errors import InvalidArgument, show
from ravenna.runtime import Runtime
from ravenna.services.cluster.methods import Method
from ravenna.services.frontend.api_calls import start
from ravenna.services.frontend.gate import RequestContext
from ravenna.services.frontend.mcp.protocol import Json

Repository = Annotated[str, Meta(description="The repository, as owner/name.")]
Revision = Annotated[
    str,
    Meta(description="A branch, a tag or a commit id, with ~N or ^ if you like. Empty: the default branch."),
]
FilePath = Annotated[str, Meta(description="A file's path from the root, such as src/app.py.")]
Pathspecs = Annotated[
    tuple[str, ...], Meta(description="Only these files, as Git's pathspecs: src/, *.py or :!tests.")
]
PageToken = Annotated[
    str, Meta(description="The next_page_token of the last answer. Keep the other arguments as they were.")
]
LINE_NUMBER_MAX = 2**31 - 1
StartLine = Annotated[int, Meta(ge=1, le=LINE_NUMBER_MAX, description="The first line, from 1.")]
EndLine = Annotated[
    int, Meta(ge=0, le=LINE_NUMBER_MAX, description="The last line, included. 0: as far as fits.")
]


class Arguments(msgspec.Struct, forbid_unknown_fields=True):
    """The base of all tools' arguments. A misspelled one is refused, since ignoring it could do harm."""


class Api:
    """The public API as one request's caller may use it.

    Each call is authorized as if it had come by itself, and goes through the cluster's router.
    """

    def __init__(self, context: RequestContext, methods: Mapping[str, Method], runtime: Runtime) -> None:
        self.caller = context.caller
        self.limits = runtime.limits
        self.threads = runtime.threads
        self._context = context
        self._methods = methods

    async def call(self, method: str, request: Message) -> Any:
        """Call a method, such as "Contents/Log", and return its reply."""
        return await (await self._start(method, request))

    async def stream(self, method: str, request: Message) -> AsyncGenerator[Any, None]:
        """Call a method that streams, and return its replies, which the caller must close."""
        replies: AsyncGenerator[Any, None] = await self._start(method, request)
        return replies

    async def _start(self, method: str, request: Message) -> Any:
        route = f"/ravenna.v1.{method}"
        self._context.continue_as(route)
        return await start(self._methods[route], self._context, request)


class Tool:
    """One tool: its entry in `tools/list`, and the function that does its work."""

    def __init__(self, function: Callable[[Api, Any], Awaitable[Json]], writes: bool = False) -> None:
        self.name = function.__name__
        self.writes = writes
        self._function = function
        self._arguments_type = get_type_hints(function)["arguments"]
        self.listing = {
            "name": self.name,
            "title": self.name.replace("_", " ").capitalize(),
            "description": inspect.getdoc(function),
            "inputSchema": _schema_of(self._arguments_type),
            "annotations": {
                "readOnlyHint": not writes,
                "idempotentHint": not writes,
                "destructiveHint": writes,
                "openWorldHint": False,
            },
        }

    async def call(self, api: Api, arguments: object) -> Json:
        """Check the arguments as a client has sent them, and run the tool."""
        try:
            checked = await api.threads.run(_convert, arguments, self._arguments_type)
        except msgspec.ValidationError as error:
            names = ", ".join(self._arguments_type.__struct_fields__)
            raise InvalidArgument(f"{show(str(error).encode())}; {self.name} takes {names}") from None
        return await self._function(api, checked)


def _convert(arguments: object, arguments_type: type) -> object:
    """Make a struct of arguments. A null counts as left out, which is what a model means by it."""

    def without_nulls(value: object, depth: int) -> object:
        if depth and isinstance(value, dict):
            return {key: without_nulls(item, depth - 1) for key, item in value.items() if item is not None}
        if depth and isinstance(value, list):
            return [without_nulls(item, depth - 1) for item in value]
        return value

    # The deepest that a schema goes: the arguments, their list of changes, and one change.
    return msgspec.convert(without_nulls(arguments, depth=3), arguments_type)


def _schema_of(arguments_type: type) -> Json:
    """Return a struct's JSON schema with no `$ref`, which some models cannot follow."""
    [root], structs = msgspec.json.schema_components([arguments_type], ref_template="{name}")

    def inline(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            # A struct's own name and docstring are for readers of the code.
            struct = structs[node["$ref"]]
            node = {key: value for key, value in struct.items() if key not in ("title", "description")}
        elif "enum" in node:
            node = {"type": "string", **node}
        return {key: inline(value) for key, value in node.items()}

    schema: Json = inline(root)
    return schema
