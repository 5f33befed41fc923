"""Turn the text of one blocking module into that of its twin, by small edits that keep its comments."""

import ast
from itertools import accumulate

from scripts.generate_async_client.analysis import Analysis, Function, defined_names, iterated_by

PACKAGE = "ravenna.client"
_SPECIAL_METHODS = {
    "__enter__": "__aenter__",
    "__exit__": "__aexit__",
    "__iter__": "__aiter__",
    "__next__": "__anext__",
}
# Those that are not used are removed afterwards.
_IMPORTS = """
import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
"""


class Unsupported(Exception):
    """The blocking code has a shape that has no asyncio twin."""


class Rewriter:
    """Writes the twin of one module. It holds only what differs, and imports the rest from the original."""

    def __init__(self, name: str, source: str, module: ast.Module, analysis: Analysis) -> None:
        self._name = name
        self._module = module
        self._analysis = analysis
        self._source = source.encode()  # The columns of nodes count bytes.
        self._line_starts = [0, *accumulate(map(len, self._source.splitlines(keepends=True)))]
        self._parents = {child: node for node in ast.walk(module) for child in ast.iter_child_nodes(node)}

    def twin(self, twinned_names: set[tuple[str, str]]) -> str:
        """Return the twin's text, unformatted. `twinned_names` has each module and name that has a twin."""
        docstring = f'"""The asyncio twin of `{PACKAGE}.{self._name}`. Do not edit: run `make proto`."""'
        imports = [_IMPORTS]
        definitions = []
        for statement in self._module.body:
            if statement in self._analysis.twinned:
                decorators = getattr(statement, "decorator_list", [])
                definitions += [f"@{self._text(decorator, None)}" for decorator in decorators]
                definitions.append(self._text(statement, None))
            elif isinstance(statement, ast.ImportFrom):
                imports += [self._import(statement, alias, twinned_names) for alias in statement.names]
            elif isinstance(statement, ast.Import):
                imports.append(ast.unparse(statement))
            else:
                imports += [f"from {PACKAGE}.{self._name} import {name}" for name in defined_names(statement)]
        return "\n".join([docstring, *imports, *definitions, ""])

    def _import(self, statement: ast.ImportFrom, alias: ast.alias, twinned: set[tuple[str, str]]) -> str:
        module = (statement.module or "").removeprefix(f"{PACKAGE}.")
        if (module, alias.name) not in twinned:
            return f"from {statement.module} import {ast.unparse(alias)}"
        prefix = "Async" if alias.name in self._analysis.classes else ""
        return f"from {PACKAGE}.aio.{module} import {prefix}{ast.unparse(alias)}"

    def _text(self, node: ast.AST, function: Function | None) -> str:
        """Return the twin of a node, which is in the body of `function` if that is given."""
        if isinstance(node, ast.FunctionDef):
            return self._function(node)
        text = self._with_children_rewritten(node, function)
        if isinstance(node, ast.ClassDef) and node.name in self._analysis.classes:
            return text.replace("class ", "class Async", 1)
        if isinstance(node, ast.Name):
            text = self._renamed(node, function)
        if isinstance(node, ast.Subscript) and text.startswith("AsyncGenerator["):
            return text.removesuffix(", None]") + "]"  # It has no type of return value.
        return self._awaiting(node, text, function) if function else text

    def _function(self, function: ast.FunctionDef) -> str:
        text = self._with_children_rewritten(function, function)
        keyword = "async def" if function in self._analysis.async_functions else "def"
        if keyword == "async def" and function.name == "__init__":
            raise self._unsupported(function, "a constructor cannot wait")
        name = _SPECIAL_METHODS.get(function.name, function.name)
        return text.replace(f"def {function.name}", f"{keyword} {name}", 1)

    def _renamed(self, name: ast.Name, function: Function | None) -> str:
        analysis = self._analysis
        parent = self._parents[name]
        if name.id in analysis.classes:
            return f"Async{name.id}"
        if name.id in ("Iterator", "Generator"):
            is_result = function and function.returns is parent and function.name != "__iter__"
            stays_plain = is_result and analysis.key_of(function) not in analysis.streaming
            return name.id if stays_plain else f"Async{name.id}"
        if name.id == "StopIteration":
            return "StopAsyncIteration"
        takes_stream = function and isinstance(parent, ast.Call) and parent.args
        if name.id in ("closing", "next") and takes_stream and analysis.is_stream(parent.args[0], function):
            return f"a{name.id}"
        return name.id

    def _awaiting(self, node: ast.AST, text: str, function: Function) -> str:
        """Add the `await` or `async` that a node needs."""
        analysis = self._analysis
        parent = self._parents[node]
        uses_stream = any(analysis.is_stream(source, function) for source in iterated_by(node))
        keyword = "async " if uses_stream else ""
        if isinstance(node, ast.For | ast.With):
            return keyword + text
        if isinstance(node, ast.YieldFrom) and function in analysis.async_functions:
            indent = " " * (node.col_offset + 4)
            return f"{keyword}for item in {text.removeprefix('yield from ')}:\n{indent}yield item"

        if analysis.waits(node, function):
            self._check_can_wait(node, function)
            if text.startswith("time.sleep("):
                text = "asyncio" + text.removeprefix("time")
            binds_tighter = isinstance(parent, ast.Attribute | ast.Subscript)
            text = f"(await {text})" if binds_tighter else f"await {text}"
        if node in analysis.collected_by(parent, function):
            return f"[item async for item in {text}]"
        return text

    def _check_can_wait(self, node: ast.AST, function: Function) -> None:
        inner = node
        while inner is not function:
            outer = self._parents[inner]
            if isinstance(outer, ast.comprehension) and inner is outer.iter:
                expression = self._parents[outer]
                if outer is expression.generators[0]:  # This part is evaluated outside of the expression.
                    inner = expression
                    continue
            if isinstance(outer, ast.Lambda | ast.GeneratorExp):
                raise self._unsupported(node, "a lambda or a generator expression cannot wait; use a loop")
            inner = outer

    def _with_children_rewritten(self, node: ast.AST, function: Function | None) -> str:
        position, end = self._span(node)
        pieces = []
        # Before Python 3.12, the nodes inside an f-string have no true positions.
        children = [] if isinstance(node, ast.JoinedStr) else self._placed_children(node)
        for child in sorted(children, key=self._span):
            child_start, child_end = self._span(child)
            if child_start >= position:  # A decorator comes before its function's own span.
                pieces += [self._source[position:child_start].decode(), self._text(child, function)]
                position = child_end
        return "".join([*pieces, self._source[position:end].decode()])

    def _placed_children(self, node: ast.AST) -> list[ast.AST]:
        """Return the nearest descendants that have a position. Some, such as a list of arguments, do not."""
        children = []
        for child in ast.iter_child_nodes(node):
            children += [child] if hasattr(child, "lineno") else self._placed_children(child)
        return children

    def _span(self, node: ast.AST) -> tuple[int, int]:
        start = self._line_starts[node.lineno - 1] + node.col_offset
        return start, self._line_starts[node.end_lineno - 1] + node.end_col_offset

    def _unsupported(self, node: ast.AST, reason: str) -> Unsupported:
        return Unsupported(f"ravenna/client/{self._name}.py:{node.lineno}: {reason}")
