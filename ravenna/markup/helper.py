"""The main program of the process that highlights code and renders Markdown, one text after another.

Its first message is the limits. Each further one is a text, with a path to highlight it by, or with the
`LinkBase` of a Markdown document. It replies with the HTML, which is empty if the text could not be rendered.
"""

import signal
import struct
from contextlib import suppress

from ravenna.concurrency import messages
from ravenna.limits import RenderLimits
from ravenna.markup.highlight import highlight_file
from ravenna.markup.links import LinkBase
from ravenna.markup.markdown import render_markdown


class _OutOfTime(BaseException):
    """A text has used up its processor time. It is no `Exception`, so that no library swallows it."""


def _interrupt(signal_number: int, frame: object) -> None:
    raise _OutOfTime


def _render(text: str, how: str | LinkBase, limits: RenderLimits) -> str:
    try:
        signal.setitimer(signal.ITIMER_PROF, limits.render_cpu_seconds)
        try:
            if isinstance(how, LinkBase):
                html = render_markdown(text, how)
            else:
                html = "".join(f"{line}\n" for line in highlight_file(text, how))
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    except (_OutOfTime, Exception):  # Among hundreds of lexers, some fail on odd input.
        return ""
    return html if len(html) <= limits.rendered_characters_max else ""


def _main() -> None:
    signal.signal(signal.SIGPROF, _interrupt)
    with suppress(struct.error, OSError):  # The server has gone.
        limits = messages.receive_from_parent()
        while True:
            text, how = messages.receive_from_parent()
            messages.send_to_parent(messages.Result(_render(text, how, limits)))
            del text  # It may be purged while this process is idle.


if __name__ == "__main__":
    _main()
