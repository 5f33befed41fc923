"""Find the definitions of the blocking client that need an asyncio twin, and the expressions that wait."""

import ast
from collections.abc import Iterable, Iterator

Function = ast.FunctionDef | ast.AsyncFunctionDef

ITERATOR_TYPES = {"Iterator", "Generator", "AsyncIterator", "AsyncGenerator"}
# Python awaits these, whether or not they wait.
AWAITED_SPECIAL_METHODS = {"__enter__", "__exit__", "__next__"}


def own_nodes(function: Function) -> Iterator[ast.AST]:
    """Yield the nodes of a function's body, but not those inside the functions that it defines."""
    pending: list[ast.AST] = list(function.body)
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, Function):
            pending += ast.iter_child_nodes(node)


def is_generator(function: Function) -> bool:
    """Tell whether a function yields."""
    return any(isinstance(node, ast.Yield | ast.YieldFrom) for node in own_nodes(function))


def names_in(node: ast.AST) -> set[str]:
    """Return the plain names that occur in a piece of code."""
    return {child.id for child in ast.walk(node) if isinstance(child, ast.Name)}


def defined_names(statement: ast.stmt) -> set[str]:
    """Return the names that a statement at the top of a module defines, other than by importing."""
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.AnnAssign(target=ast.Name(id=name)):
            return {name}
        case ast.Assign(targets=targets):
            return set().union(*map(names_in, targets))
    return set()


class Analysis:
    """What waits, in all the client's modules. A method is known as ".name", and a function as "name"."""

    def __init__(self, modules: Iterable[ast.Module], connections: ast.Module) -> None:
        self.awaited: set[str] = set()  # callables that become coroutines
        self.streaming: set[str] = set()  # callables whose result becomes an asynchronous iterable
        self.async_functions: set[Function] = set()
        self.classes: set[str] = set()  # those that have a twin, whose name begins with "Async"
        self.twinned: set[ast.stmt] = set()  # statements at the top of a module
        self._iterable_classes: set[str] = set()
        self._streams: dict[Function, set[str]] = {}  # the variables that hold a stream
        self._instances: dict[Function, set[str]] = {}  # those that hold an instance of one of `classes`
        self._stream_attributes: set[str] = set()  # such as "self._batches"
        self._owners: dict[Function, ast.ClassDef] = {}

        statements = [statement for module in modules for statement in module.body]
        for node in (*statements, *connections.body):
            if isinstance(node, ast.ClassDef):
                self._owners |= {method: node for method in node.body if isinstance(method, Function)}
        self._start_from(connections)
        # What calls something that waits, waits too. Go round until nothing more is found.
        found = -1
        while found != self._count():
            found = self._count()
            for statement in statements:
                self._examine_statement(statement)

    def waits(self, node: ast.AST, function: Function) -> bool:
        """Tell whether a node of a function is a call that must be awaited."""
        if not isinstance(node, ast.Call):
            return False
        if ast.unparse(node.func) == "next":
            return self.is_stream(node.args[0], function)
        return ast.unparse(node.func) == "time.sleep" or self._callee(node, function) in self.awaited

    def is_stream(self, node: ast.AST, function: Function) -> bool:
        """Tell whether an expression's value must be iterated with `async for`."""
        match node:
            case ast.Call(func=ast.Name(id="closing"), args=[stream]):
                return self.is_stream(stream, function)
            case ast.Call():
                return self._callee(node, function) in self.streaming
            case ast.Name(id=name, ctx=ast.Load()):
                return name in self._streams.get(function, ())
            case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Load()):
                return ast.unparse(node) in self._stream_attributes
        return False

    def is_twinned_call(self, call: ast.Call, function: Function) -> bool:
        """Tell whether a call is to something that has a twin, and so takes a stream as it is."""
        return self._callee(call, function) in self.awaited | self.streaming | self.classes

    def key_of(self, function: Function) -> str:
        """Return the name by which calls of a function are known."""
        return f".{function.name}" if function in self._owners else function.name

    def _start_from(self, connections: ast.Module) -> None:
        for node in ast.walk(connections):
            if isinstance(node, ast.ClassDef):
                self.classes.add(node.name.removeprefix("Async"))
            elif isinstance(node, ast.AsyncFunctionDef) and not node.name.startswith("_"):
                (self.streaming if is_generator(node) else self.awaited).add(self.key_of(node))

    def _count(self) -> int:
        findings = [self.awaited, self.streaming, self.async_functions, self.twinned, self._iterable_classes]
        variables = [self._stream_attributes, *self._streams.values(), *self._instances.values()]
        return sum(map(len, [*findings, *variables]))

    def _callee(self, call: ast.Call, function: Function) -> str | None:
        match call.func:
            case ast.Name(id=name):
                return name
            case ast.Attribute(value=value, attr=name):
                receiver = ast.unparse(value)
                is_ours = receiver in ("self", "super()", *self._instances.get(function, ()))
                if is_ours or receiver.endswith("transport"):
                    return f".{name}"
        return None

    def _examine_statement(self, statement: ast.stmt) -> None:
        functions = [node for node in ast.walk(statement) if isinstance(node, ast.FunctionDef)]
        for function in functions:
            self._find_variables(function)
            self._examine_function(function)
        if isinstance(statement, ast.ClassDef):
            inherits_iteration = any(names_in(base) & self._iterable_classes for base in statement.bases)
            if inherits_iteration or any(function.name == "__iter__" for function in functions):
                self._iterable_classes.add(statement.name)

        names = defined_names(statement)
        if (
            self.async_functions.intersection(functions)
            or names & self._iterable_classes
            or names_in(statement) & self.classes
        ):
            self.twinned.add(statement)
            if isinstance(statement, ast.ClassDef):
                self.classes |= names

    def _find_variables(self, function: Function) -> None:
        for node in own_nodes(function):
            match node:
                case ast.Assign(targets=[target], value=value) | ast.AnnAssign(target=target, value=value):
                    pass
                case ast.withitem(optional_vars=target, context_expr=value):
                    pass
                case _:
                    continue
            if not (value and isinstance(target, ast.Name | ast.Attribute)):
                continue
            if self.is_stream(value, function):
                is_local = isinstance(target, ast.Name)
                names = self._streams.setdefault(function, set()) if is_local else self._stream_attributes
                names.add(ast.unparse(target))
            elif isinstance(value, ast.Call) and self._callee(value, function) in self.classes:
                self._instances.setdefault(function, set()).add(ast.unparse(target))

    def _examine_function(self, function: Function) -> None:
        nodes = list(own_nodes(function))
        owner = self._owners.get(function)
        is_async = (
            any(self.waits(node, function) for node in nodes)
            or any(self.is_stream(source, function) for node in nodes for source in iterated_by(node))
            or any(self.collected_by(node, function) for node in nodes)
            or (function.name in AWAITED_SPECIAL_METHODS and owner in self.twinned)
        )
        if is_async:
            self.async_functions.add(function)
            (self.streaming if is_generator(function) else self.awaited).add(self.key_of(function))

        result = function.returns.value if isinstance(function.returns, ast.Subscript) else function.returns
        result_type = ast.unparse(result) if result else ""
        returns_stream = any(
            isinstance(node, ast.Return) and node.value and self.is_stream(node.value, function)
            for node in nodes
        )
        if returns_stream or result_type in self._iterable_classes:
            self.streaming.add(self.key_of(function))

    def collected_by(self, node: ast.AST, function: Function) -> list[ast.expr]:
        """Return the streams that a node takes as plain iterables, which must first be read into lists."""
        candidates: list[ast.expr] = []
        match node:
            case ast.Call(func=ast.Name(id="closing" | "next")):
                pass
            case ast.Call(args=arguments) if not self.is_twinned_call(node, function):
                candidates = arguments
            case ast.Assign(targets=[ast.Tuple() | ast.List()], value=value) | ast.Starred(value=value):
                candidates = [value]
            case ast.comprehension(iter=value) | ast.AugAssign(value=value):
                candidates = [value]
        return [candidate for candidate in candidates if self.is_stream(candidate, function)]


def iterated_by(node: ast.AST) -> list[ast.expr]:
    """Return what a `for`, a `yield from` or a `with` works on."""
    match node:
        case ast.For(iter=source) | ast.YieldFrom(value=source):
            return [source]
        case ast.With(items=items):
            return [item.context_expr for item in items]
    return []
