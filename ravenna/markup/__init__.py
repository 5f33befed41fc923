"""Turn users' files into HTML that is safe to put in a page.

    renderer     `Renderer`, which a server calls: it has the queue, the time limits and the cache
    cache        the cache of what was rendered
    helper       the process in which the work is done
    lines        text as lines of HTML, with no colours
    highlight    the same with colours, by Pygments
    markdown     Markdown as GitHub shows it, by markdown-it-py and nh3
    links        where a document's links and images lead

Only the helper imports `highlight` and `markdown`, whose libraries are slow to load.
"""

from ravenna.markup.lines import escape_line, plain_lines
from ravenna.markup.links import LinkBase
from ravenna.markup.renderer import Renderer

__all__ = ["LinkBase", "Renderer", "escape_line", "plain_lines"]
