"""A module's source as statements, of which some only give a name a meaning.

Such a statement matters only to code that uses the name. Any other may do anything as the module is
imported, and always matters.
"""

import ast
import copy
import functools
from collections.abc import Iterator
from dataclasses import dataclass

from overhand._submit.bundling.script import is_guard, names_bound

from .mentions import Mentions, mentions_in
from .syntax import digest_of_tree, is_remark

# Each of these goes by the last part of its name, and leaves no trace but what it returns.
_PLAIN_CALLS = """
    Path PurePath home cwd getcwd resolve expanduser join dirname abspath compile getLogger getenv
    get int float str bool tuple list dict set frozenset range len split lower upper format field
    namedtuple TypeVar timedelta date datetime today now isoformat strftime Decimal partial
    Text Csv Json JsonLines Parquet Records WholeFiles HashPartitioner RangePartitioner
    BalancedPartitioner chain
""".split()  # noqa: SIM905
_PLAIN_DECORATORS = """
    cache lru_cache cached_property staticmethod classmethod property setter abstractmethod override
    contextmanager asynccontextmanager dataclass total_ordering retry jit njit option argument
    parametrize fixture
""".split()  # noqa: SIM905
_EFFECTS = (ast.NamedExpr, ast.Await, ast.Starred, ast.comprehension)


@dataclass(frozen=True, eq=False)
class Statement:
    node: ast.stmt
    binds: tuple[str, ...]
    has_effects: bool
    # For a class: the statement without its body, and then those of its body.
    header: "Statement | None" = None
    members: tuple["Statement", ...] = ()

    @functools.cached_property
    def digest(self) -> str:
        return digest_of_tree(self.node)

    @functools.cached_property
    def mentions(self) -> Mentions:
        return mentions_in(compile(ast.Module([self.node], []), "", "exec", dont_inherit=True))

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)

    @property
    def is_definition(self) -> bool:
        return isinstance(self.node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)


@functools.lru_cache(512)
def statements_in(tree: ast.Module) -> list[Statement]:
    """Without what only the running script does. What imports and base classes do is left open."""
    nodes = (one for node in tree.body for one in (node.orelse if is_guard(node) else [node]))
    return [_statement(one) for node in nodes if not is_remark(node) for one in _separately(node)]


def _separately(node: ast.stmt) -> Iterator[ast.stmt]:
    if not isinstance(node, ast.Import | ast.ImportFrom):
        yield node
        return
    for alias in node.names:
        (single := copy.copy(node)).names = [alias]
        yield single


def _statement(node: ast.stmt) -> Statement:
    binds = tuple(names_bound(node))
    if not isinstance(node, ast.ClassDef):
        return Statement(node, binds, not _only_binds(node))
    (empty := copy.copy(node)).body = [ast.copy_location(ast.Pass(), node)]
    members = tuple(_statement(one) for one in node.body if not is_remark(one))
    is_plain = (
        not (node.keywords or any(member.has_effects or member.is_import for member in members))
        and all(map(_is_plain, node.bases))
        and all(map(_is_plain_decorator, node.decorator_list))
    )
    return Statement(node, binds, not is_plain, Statement(empty, binds, False), members)


def _only_binds(node: ast.stmt) -> bool:
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            return _is_plain(node.args) and all(map(_is_plain_decorator, node.decorator_list))
        case ast.Assign(targets, value):
            return all(isinstance(one, ast.Name) for one in targets) and _is_plain(value)
        case ast.AnnAssign(ast.Name(), _, value):
            return value is None or _is_plain(value)
        case ast.Import(names) | ast.ImportFrom(_, names):
            return names[0].name != "*" and getattr(node, "module", "") != "__future__"
    return False


def _is_plain(node: ast.AST) -> bool:
    if isinstance(node, ast.Lambda):
        return _is_plain(node.args)
    if isinstance(node, ast.Call) and _last_name(node.func) not in _PLAIN_CALLS:
        return False
    return not isinstance(node, _EFFECTS) and all(map(_is_plain, ast.iter_child_nodes(node)))


def _is_plain_decorator(node: ast.expr) -> bool:
    return _last_name(node) in _PLAIN_DECORATORS


def _last_name(node: ast.expr) -> str:
    match node:
        case ast.Name(name) | ast.Attribute(_, name):
            return name
        case ast.Call(inner) | ast.Subscript(inner):
            return _last_name(inner)
    return ""
