"""The pages that show history, and the diffs in them.

- `log`, `commit`, `compare`: the pages. `calls` runs the API's calls for one side by side.
- `view`: reads one page of a diff, and decides which files fold. The macro `diff` shows the result.
- `patch`: a patch as numbered lines. `colouring` gives them their HTML.
- `conflicts`: both sides of a conflict. The macro `conflicts` shows the result.

The macros are in `templates/diffs/macros.html`.
"""

from ravenna.services.frontend.console.diffs.conflicts import load_conflicts
from ravenna.services.frontend.console.diffs.view import DiffView, load_diff

__all__ = ["DiffView", "load_conflicts", "load_diff"]
