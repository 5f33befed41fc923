"""The tool that reads a file. `safeguards` says why it gives a blob's id only with the whole file."""

from base64 import b64encode
from typing import Annotated

from msgspec import Meta

from ravenna.git.lfs import parse_pointer
from ravenna.proto import contents_pb2 as contents
from ravenna.services.frontend.mcp.answers import how_to_go_on, size_of
from ravenna.services.frontend.mcp.protocol import Json
from ravenna.services.frontend.mcp.safeguards import is_text
from ravenna.services.frontend.mcp.tools import (
    Api,
    Arguments,
    EndLine,
    FilePath,
    PageToken,
    Repository,
    Revision,
    StartLine,
    Tool,
)

_SYMLINK_MODE = "120000"


class ReadFile(Arguments):
    """The arguments of `read_file`."""

    repository: Repository
    path: FilePath
    revision: Revision = ""
    start_line: StartLine = 1
    end_line: EndLine = 0
    as_base64: Annotated[bool, Meta(description="Give the exact bytes, whatever they are.")] = False
    page_token: PageToken = ""


async def read_file(api: Api, arguments: ReadFile) -> Json:
    """Read a file, or a range of its lines. A long one comes in pages.

    UTF-8 comes as `text`, exactly and with no line numbers, so you can copy from it into a replace. Other
    text comes as `escaped_text`, which is only to look at, and a binary file as `base64`. If the answer holds
    the whole file it has `blob`, which you need to write the file whole.
    """
    bytes_max = api.limits.mcp.mcp_answer_bytes_max
    request = contents.ReadLinesRequest(
        name=arguments.repository,
        revision=arguments.revision,
        path=arguments.path,
        start_line=arguments.start_line,
        end_line=arguments.end_line,
        page_bytes=bytes_max,
        page_token=arguments.page_token,
    )
    while True:
        page = await api.call("Contents/ReadLines", request)
        body = _spelled(page.content, arguments.as_base64)
        size_bytes = size_of(body)
        if size_bytes <= bytes_max:
            break
        # Escapes or base64 have made it too long. Ask for less, with a tenth to spare.
        request.page_bytes = max(1, len(page.content) * bytes_max * 9 // (size_bytes * 10))

    answer = {
        "commit": page.commit,
        "path": page.file.path,
        "mode": page.file.mode,
        "size": page.file.size,
        "total_lines": page.total_lines,
        "start_line": page.start_line,
        "end_line": page.end_line,
        "whole": len(page.content) == page.file.size,
        **body,
    }
    if answer["whole"]:
        answer["blob"] = page.file.oid
    notes = _notes_on(page, is_escaped="escaped_text" in body)
    if notes:
        answer["note"] = " ".join(notes)
    return answer | how_to_go_on(page)


def _spelled(content: bytes, as_base64: bool) -> Json:
    """Put content under a name that says how it is spelled."""
    if as_base64 or b"\0" in content:
        return {"base64": b64encode(content).decode()}
    if is_text(content):
        return {"text": content.decode()}
    return {"escaped_text": content.decode(errors="backslashreplace")}


def _notes_on(page: contents.LinePage, is_escaped: bool) -> list[str]:
    """Return what a model must know of a file before it changes it."""
    notes = []
    if is_escaped:
        notes.append(
            "This is not UTF-8, and such bytes are shown as \\xNN. "
            "Change it with a replace of plain ASCII, or read and write it as base64."
        )
    if b"\r\n" in page.content and b"\0" not in page.content:
        notes.append("Lines end with \\r\\n. Keep that in your changes.")
    if page.total_lines and not page.content:
        notes.append(f"The range starts after the last line, which is line {page.total_lines}.")
    if page.ends_mid_line:
        notes.append("The last line goes on in the next page.")
    if page.file.mode == _SYMLINK_MODE:
        notes.append("This is a symlink, and the text is its target.")
    pointer = parse_pointer(page.content)
    if pointer:
        notes.append(
            f"This is a Git LFS pointer to {pointer.size_bytes} bytes, and not the file's content. "
            "An HTTP GET of /OWNER/NAME/raw/REVISION/PATH on this server gives that."
        )
    return notes


TOOLS = [Tool(read_file)]
