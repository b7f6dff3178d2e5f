"""Turn the text of a rule or a formula into a `Term`. Python's parser reads it, and nothing runs it."""

import ast
import math
import re
import warnings
from collections.abc import Callable
from typing import Any

from jostle.domains.tables.codec import Column
from jostle.domains.tables.rules.terms import Term, number
from jostle.errors import InputError

MOST_CHARACTERS, MOST_PARTS, MOST_DEPTH = 4000, 600, 30
_QUOTED = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`|\s""")
_OPERATORS = {ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**"}
_FUNCTIONS = {"abs": (1, 1), "log": (1, 1), "round": (1, 2), "min": (2, MOST_PARTS), "max": (2, MOST_PARTS)}
_OPPOSITES = [(ast.Lt, ast.GtE), (ast.Gt, ast.LtE), (ast.Eq, ast.NotEq), (ast.In, ast.NotIn)]
_NEGATED: dict[type, type] = {one: other for pair in _OPPOSITES for one, other in (pair, pair[::-1])}
_COMPARISONS: dict[type, str] = {ast.Lt: "<", ast.Gt: "<", ast.LtE: "<=", ast.GtE: "<=", ast.Eq: "==", ast.NotEq: "!="}
_LANGUAGE = "Use columns, numbers, + - * / // % **, comparisons, in, and, or, not, if-else, abs, min, max, round, log."

Finder = Callable[[str, str], int]  # It takes a name and the rule that uses it, and returns the column's position.


def parse_rule(text: str, columns: list[Column], find: Finder) -> Term:
    parser = _Parser(f"The rule {text!r:.120}", columns, find)
    tree = parser.read(text)
    if not isinstance(tree, ast.Compare | ast.BoolOp) and not _is_not(tree):
        raise parser.refusal("compares nothing. Write a condition, such as paid <= due.")
    return parser.with_columns(parser.condition(tree, 0))


def parse_formula(name: str, text: str, columns: list[Column], find: Finder) -> Term:
    parser = _Parser(f"The formula of {name!r}, {text!r:.120},", columns, find)
    return parser.with_columns(parser.value(parser.read(text), 0))


def _is_not(node: ast.expr) -> bool:
    return isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)


class _Parser:
    def __init__(self, subject: str, columns: list[Column], find: Finder) -> None:
        self._subject, self._columns, self._find = subject, columns, find
        self._quoted: dict[str, str] = {}  # This maps each stand-in to the name in backticks that it replaced.
        self._parts = 0

    def refusal(self, fault: str) -> InputError:
        return InputError(f"{self._subject} {fault}")

    def with_columns(self, term: Term) -> Term:
        if not term.columns:
            raise self.refusal("names no column. A name with spaces or signs goes in backticks, not quotation marks.")
        return term

    def read(self, text: str) -> ast.expr:
        if len(text) > MOST_CHARACTERS:
            raise self.refusal(f"is longer than the limit of {MOST_CHARACTERS:,} characters. Split it.")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", SyntaxWarning)
                return ast.parse(_QUOTED.sub(self._stand_in, text).strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            fault = getattr(error, "msg", "it is too deeply nested, or is not text").partition(". ")[0]
            raise self.refusal(
                f"cannot be read ({fault}). Write == for equality, and put backticks around a name that has spaces or "
                "signs, or is a word such as class: `mean radius` <= 20."
            ) from None

    def _stand_in(self, match: re.Match[str]) -> str:
        if match[2] is None:
            return match[1] or " "  # Any kind of space becomes a plain one.
        name = f"_backticks_{len(self._quoted)}_"
        self._quoted[name] = match[2]
        return f" {name} "

    def _count(self, depth: int) -> None:
        self._parts += 1
        if self._parts > MOST_PARTS or depth > MOST_DEPTH:
            raise self.refusal(f"has more than {MOST_PARTS} parts, or nests them over {MOST_DEPTH} deep. Split it.")

    def condition(self, node: ast.expr, depth: int, negated: bool = False) -> Term:
        self._count(depth)
        if isinstance(node, ast.UnaryOp) and _is_not(node):
            return self.condition(node.operand, depth + 1, not negated)
        if isinstance(node, ast.BoolOp):
            parts = [self.condition(part, depth + 1, negated) for part in node.values]
            return _joined(parts, every=isinstance(node.op, ast.And) != negated)
        if not isinstance(node, ast.Compare):
            return Term("==" if negated else "!=", (self.value(node, depth + 1), number(0)))
        kinds = [type(op) for op in node.ops]
        if not all(kind in _NEGATED for kind in kinds):
            raise self.refusal("uses 'is'. Write == or !=.")
        links = zip([node.left, *node.comparators], kinds, node.comparators)
        parts = [self._comparison(a, _NEGATED[kind] if negated else kind, b, depth + 1) for a, kind, b in links]
        return _joined(parts, every=not negated)

    def _comparison(self, left: ast.expr, kind: type, right: ast.expr, depth: int) -> Term:
        self._count(depth)
        if kind in (ast.In, ast.NotIn):
            if not isinstance(right, ast.List | ast.Tuple | ast.Set) or not right.elts:
                raise self.refusal("needs a list after 'in', such as term in [36, 60].")
            each = ast.Eq if kind is ast.In else ast.NotEq
            return _joined([self._comparison(left, each, one, depth) for one in right.elts], every=kind is ast.NotIn)
        sides = (right, left) if kind in (ast.Gt, ast.GtE) else (left, right)
        if kind in (ast.Eq, ast.NotEq) and any(map(self._is_text, sides)):
            return Term(_COMPARISONS[kind], self._texts(*sides))
        return Term(_COMPARISONS[kind], tuple(self.value(side, depth) for side in sides))

    def _position(self, node: ast.Name) -> int:
        return self._find(self._quoted.get(node.id, node.id), self._subject)

    def _categories(self, node: ast.expr) -> list[Any] | None:
        return self._columns[self._position(node)].categories if isinstance(node, ast.Name) else None

    def _is_text(self, node: ast.expr) -> bool:
        values = [node.value] if isinstance(node, ast.Constant) else self._categories(node) or []
        return any(isinstance(value, str) for value in values)

    def _texts(self, left: ast.expr, right: ast.expr) -> tuple[Term, Term]:
        """Return two terms that are equal wherever the two texts are."""
        left, right = (right, left) if isinstance(left, ast.Constant) else (left, right)
        known, others = self._categories(left), self._categories(right)
        if isinstance(left, ast.Name) and known is not None:
            column, codes = self._position(left), {value: float(code) for code, value in enumerate(known)}
            if isinstance(right, ast.Name) and others is not None:
                own = Term("category", column=column, values=tuple(codes.values()))
                theirs = tuple(codes.get(value, -1.0) for value in others)
                return own, Term("category", column=self._position(right), values=theirs)
            if isinstance(right, ast.Constant) and right.value in codes:
                return Term("category", column=column, values=tuple(float(v == right.value) for v in known)), number(1)
            if isinstance(right, ast.Constant):
                name = self._columns[column].name
                raise self.refusal(f"names {right.value!r}, which is no category of {name!r}. It has: {known[:20]}.")
        raise self.refusal("compares text with what is not a column of categories. Column names go in backticks.")

    def value(self, node: ast.expr, depth: int) -> Term:
        self._count(depth)
        if self._is_text(node):
            raise self.refusal(
                f"uses {self._spelt(node)} as a number, and it is text. Categories take only ==, != and in. A "
                "column's name goes in backticks, not quotation marks."
            )
        match node:
            case ast.Constant(value=int() | float() as value) if abs(value) < 1e300 and math.isfinite(value):
                return number(value)
            case ast.Name() if (categories := self._categories(node)) is not None:
                return Term("category", column=self._position(node), values=tuple(map(float, categories)) or (0.0,))
            case ast.Name():
                return Term("column", column=self._position(node))
            case ast.UnaryOp(op=ast.USub()):
                return Term("negative", (self.value(node.operand, depth + 1),))
            case ast.UnaryOp(op=ast.UAdd()):
                return self.value(node.operand, depth + 1)
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp(op=ast.Not()):
                return self.condition(node, depth + 1)
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                return self._sum(node, depth + 1)
            case ast.BinOp() if type(node.op) in _OPERATORS:
                return Term(_OPERATORS[type(node.op)], self._values([node.left, node.right], depth + 1))
            case ast.IfExp():
                branches = self._values([node.body, node.orelse], depth + 1)
                return Term("if", (self.condition(node.test, depth + 1), *branches))
            case ast.Call(func=ast.Name(id=name), keywords=[]) if name in _FUNCTIONS:
                return self._call(name, self._values(node.args, depth + 1))
        raise self.refusal(f"holds {self._spelt(node)}, which is not allowed. {_LANGUAGE}")

    def _values(self, nodes: list[ast.expr], depth: int) -> tuple[Term, ...]:
        return tuple(self.value(node, depth) for node in nodes)

    def _sum(self, node: ast.expr, depth: int) -> Term:
        """Keep the sum flat, so that a long one does not nest deeply."""
        parts = []
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            part = self.value(node.right, depth)
            parts.append(part if isinstance(node.op, ast.Add) else Term("negative", (part,)))
            node = node.left
        return Term("+", (self.value(node, depth), *reversed(parts)))

    def _call(self, name: str, parts: tuple[Term, ...]) -> Term:
        fewest, most = _FUNCTIONS[name]
        if not fewest <= len(parts) <= most:
            raise self.refusal(f"gives {name} {len(parts)} values. Write it as in Python.")
        if name == "round" and parts[1:] and parts[1].columns:
            raise self.refusal("rounds to a column's number of digits. Give a fixed number.")
        return Term(name, (*parts, number(0))[:2] if name == "round" else parts)

    def _spelt(self, node: ast.expr) -> str:
        if isinstance(node, ast.Name):
            return repr(self._quoted.get(node.id, node.id))
        return f"{node.value!r:.40}" if isinstance(node, ast.Constant) else f"Python's {_kind(node)}"


def _kind(node: ast.expr) -> str:
    return type(node.op if isinstance(node, ast.BinOp | ast.UnaryOp) else node).__name__


def _joined(parts: list[Term], every: bool) -> Term:
    return parts[0] if len(parts) == 1 else Term("and" if every else "or", tuple(parts))
