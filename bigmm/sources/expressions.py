"""The expressions of --derive and --where.

numexpr evaluates them, but never sees what the user wrote. It gets a text built anew from the syntax tree, of
numbers, operators, listed functions and variables named here, so no expression can reach attributes, imports or files.
"""

import ast
import io
import keyword
import math
import re
import tokenize
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from bigmm.errors import SettingsError

_LONGEST = 10_000
_ARITHMETIC: dict[type, str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**", ast.Mod: "%"}
_COMPARISONS: dict[type, str] = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_TRIGONOMETRY = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_FUNCTIONS = (
    {name: name for name in ("abs", "sqrt", "exp", "expm1", "log", "log2", "log10", "log1p", "floor", "ceil")}
    | {name: name for name in (*_TRIGONOMETRY, "hypot", "minimum", "maximum")}
    | {prefix + name: f"arc{name}" for name in (*_TRIGONOMETRY, "tan2") for prefix in ("a", "arc")}
    | {"ln": "log"}
)
_TESTS = ("isnan", "isinf", "isfinite")
_AS_IN_PANDAS = {"&": "and", "|": "or", "~": "not"}  # which bind less tightly than comparisons
_FREE_KEYWORDS = {*keyword.kwlist} - {"and", "or", "not", "in", "True", "False", "None"}  # here, names of columns
_EXACT_INTEGERS = 2**53


class Expression:
    def __init__(self, text: str, is_condition: bool = False) -> None:
        self.text = text
        self.numbers: dict[str, str] = {}  # the variable for each column that is read as numbers
        self.texts: dict[str, str] = {}  # and for each that is compared with text
        self._literals: dict[str, np.ndarray] = {}
        self._bounds: dict[str, tuple[str, float]] = {}  # numbers that are compared with a column, and its name
        self._flags: set[str] = set()  # columns that are operands of & | ~
        self._quoted: dict[str, str] = {}
        self._looks_bitwise = False
        try:
            tree = self._parse(text)
            self._source = self._condition(tree) if is_condition else self._number(tree)
            self.evaluate(1, lambda _: np.ones(1), lambda _: np.array([b""]))
        except SettingsError:
            raise
        except Exception as error:  # of syntax, of depth, of a function's arguments or of arithmetic on constants
            raise self._refusal(f"cannot be evaluated ({getattr(error, 'msg', error)})") from error

    @property
    def columns(self) -> set[str]:
        return {*self.numbers, *self.texts}

    def evaluate(self, n_rows: int, numbers: Callable[[str], np.ndarray], texts: Callable[[str], np.ndarray]) -> Any:
        """`numbers` gives a column in its own type, and `texts` as UTF-8 bytes."""
        import numexpr

        columns = {name: numbers(name) for name in self.numbers}
        if any(((columns[name] != 0) & (columns[name] != 1) & ~np.isnan(columns[name])).any() for name in self._flags):
            raise self._bitwise_refusal()
        variables = {variable: columns[name].astype(float, copy=False) for name, variable in self.numbers.items()}
        variables |= {variable: _rounded(value, columns[name]) for variable, (name, value) in self._bounds.items()}
        variables |= {variable: texts(name) for name, variable in self.texts.items()} | self._literals
        return np.broadcast_to(numexpr.evaluate(self._source, variables, {}, optimization="none"), n_rows)

    def _parse(self, text: str) -> ast.expr:
        if len(text) > _LONGEST:
            raise SettingsError(f"An expression may have at most {_LONGEST:,} characters.")
        plain = re.sub(r"""`([^`]+)`|"[^"]*"|'[^']*'""", lambda m: self._quote(m[1]) if m[1] else m[0], text.strip())
        tokens = [token.string for token in tokenize.generate_tokens(io.StringIO(plain).readline)]
        self._looks_bitwise = not _AS_IN_PANDAS.keys().isdisjoint(tokens)
        return ast.parse(" ".join(map(self._as_python, tokens)), mode="eval").body

    def _as_python(self, token: str) -> str:
        """Python would refuse a column named class, and take the micro sign for a mu."""
        if token in _FREE_KEYWORDS or (token.isidentifier() and not token.isascii()):
            return self._quote(token)
        return _AS_IN_PANDAS.get(token, token)

    def _quote(self, name: str) -> str:
        return self._quoted.setdefault(name, f"__quoted_{len(self._quoted)}")

    def _as_written(self, node: ast.expr) -> str:
        names = {placeholder: name for name, placeholder in self._quoted.items()}
        return re.sub(r"__quoted_\d+", lambda match: names.get(match[0], match[0]), ast.unparse(node))

    def _number(self, node: ast.expr) -> str:
        if column := self._column(node):
            return self.numbers.setdefault(column, f"n{len(self.numbers)}")
        match node:
            case ast.Constant(int() as value) if value >= _EXACT_INTEGERS:
                raise SettingsError(
                    f"The expression {self.text!r} is evaluated in float64, which cannot tell {value} from its "
                    f"neighbours. To match an id, compare it as text: '{value}'. For a magnitude, write {value:.3g}."
                )
            case ast.Constant(int() | float() as value) if math.isfinite(value):
                return repr(float(value))
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                return f"({'-' * isinstance(sign, ast.USub)}{self._number(operand)})"
            case ast.BinOp(left, operator, right) if type(operator) in _ARITHMETIC:
                return f"({self._number(left)} {_ARITHMETIC[type(operator)]} {self._number(right)})"
            case ast.Call(ast.Name("where"), [test, yes, no], []):
                return f"where({self._condition(test)}, {self._number(yes)}, {self._number(no)})"
            case ast.Call(ast.Name(function), arguments, []) if function in _FUNCTIONS:
                return f"{_FUNCTIONS[function]}({', '.join(map(self._number, arguments))})"
        if test_source := self._test(node):
            return f"where({test_source}, 1.0, 0.0)"
        raise self._refusal(f"may not contain {self._as_written(node)}")

    def _condition(self, node: ast.expr) -> str:
        return self._test(node) or f"(abs({self._number(node)}) > 0.0)"

    def _operand(self, node: ast.expr) -> str:
        """Of logic. `flags & 4` is meant bit by bit, so & | ~ take only tests of columns, and columns of 0 and 1."""
        test = self._test(node)
        if self._looks_bitwise:
            if column := self._column(node):
                self._flags.add(column)
            elif not (test and _has_names(node)):
                raise self._bitwise_refusal()
        return test or self._condition(node)

    def _test(self, node: ast.expr) -> str | None:
        match node:
            case ast.BoolOp(operator, operands):
                return f"({(' & ' if isinstance(operator, ast.And) else ' | ').join(map(self._operand, operands))})"
            case ast.UnaryOp(ast.Not(), operand):
                return f"(~{self._operand(operand)})"
            case ast.Call(ast.Name(function), [argument], []) if function in _TESTS:
                return f"{function}({self._number(argument)})"
            case ast.Compare(left, [ast.In() | ast.NotIn() as operator], [ast.List(items) | ast.Tuple(items)]):
                among = " | ".join(self._comparison(left, ast.Eq(), item) for item in items)
                return f"({'~' * isinstance(operator, ast.NotIn)}({among}))"
            case ast.Compare(left, operators, others) if all(type(operator) in _COMPARISONS for operator in operators):
                pairs = zip(operators, pairwise([left, *others]), strict=True)
                return f"({' & '.join(self._comparison(a, operator, b) for operator, (a, b) in pairs)})"
        return None

    def _comparison(self, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> str:
        of_text = any(isinstance(side, ast.Constant) and isinstance(side.value, str) for side in (left, right))
        a, b = map(self._text, (left, right)) if of_text else (self._side(left, right), self._side(right, left))
        return f"({a} {_COMPARISONS[type(operator)]} {b})"

    def _side(self, node: ast.expr, other: ast.expr) -> str:
        """A number is compared with a column in that column's precision, so 0.1 matches a float32."""
        source, column = self._number(node), self._column(other)
        if not column or not isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Constant):
            return source
        self._bounds[variable := f"b{len(self._bounds)}"] = column, float(ast.literal_eval(node))
        return variable

    def _text(self, node: ast.expr) -> str:
        match node:
            case ast.Constant(str() as value):
                self._literals[variable := f"s{len(self._literals)}"] = np.array(value.encode())
                return variable
            case ast.Name():
                return self.texts.setdefault(self._as_written(node), f"t{len(self.texts)}")
        raise self._refusal(f"may not compare {self._as_written(node)} with text")

    def _column(self, node: ast.expr) -> str | None:
        match node:
            case ast.Name() | ast.Subscript(ast.Name(), ast.Constant(int())):
                return self._as_written(node)
        return None

    def _bitwise_refusal(self) -> SettingsError:
        return SettingsError(
            f"The expression {self.text!r} applies &, | or ~ to a number, but they join tests and do not work on bits. "
            "For (flags & 4) == 0, write floor(flags / 4) % 2 == 0. For a number that is not zero, write flags != 0."
        )

    def _refusal(self, reason: str) -> SettingsError:
        return SettingsError(
            f"The expression {self.text!r} {reason}. Use columns, numbers, arithmetic, comparisons and functions "
            "such as log and asinh, with `backticks` around a name that has spaces or dots."
        )


def derivation(text: str) -> tuple[str, Expression]:
    if not (match := re.fullmatch(r"\s*`?([^=`<>!]+?)`?\s*=(?!=)(.+)", text, re.DOTALL)):
        raise SettingsError(f"--derive takes NAME=EXPRESSION, such as 'gr=g-r', not {text!r}.")
    return match[1], Expression(match[2])


def _has_names(node: ast.expr) -> bool:
    return any(isinstance(part, ast.Name) for part in ast.walk(node))


def _rounded(value: float, column: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.array(value, column.dtype if column.dtype.kind == "f" else float).astype(float)
