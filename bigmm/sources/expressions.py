"""The expressions of --derive and --where.

numexpr evaluates them, but never sees what the user wrote. It gets a text built anew from the syntax tree, of
numbers, operators, listed functions and variables named here, so no expression can reach attributes, imports or files.
"""

import ast
import io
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


class Expression:
    def __init__(self, text: str, is_condition: bool = False) -> None:
        self.text = text
        self.numbers: dict[str, str] = {}  # the variable for each column that is read as numbers
        self.texts: dict[str, str] = {}  # and for each that is compared with text
        self._literals: dict[str, np.ndarray] = {}
        self._quoted: dict[str, str] = {}
        try:
            tree = self._parse(text)
            self._source = self._condition(tree) if is_condition else self._number(tree)
            self.evaluate(1, lambda _: np.ones(1), lambda _: np.array([b""]))
        except SettingsError:
            raise
        except Exception as error:  # of syntax, of depth, of a function's arguments or of arithmetic on constants
            raise self._refusal(f"cannot be evaluated ({getattr(error, 'msg', error)})") from error

    def evaluate(self, n_rows: int, numbers: Callable[[str], np.ndarray], texts: Callable[[str], np.ndarray]) -> Any:
        """`numbers` gives a column as float64, and `texts` as UTF-8 bytes."""
        import numexpr

        variables = {variable: numbers(name) for name, variable in self.numbers.items()}
        variables |= {variable: texts(name) for name, variable in self.texts.items()} | self._literals
        return np.broadcast_to(numexpr.evaluate(self._source, variables, {}, optimization="none"), n_rows)

    def _parse(self, text: str) -> ast.expr:
        def placeholder(match: re.Match[str]) -> str:
            return self._quoted.setdefault(match[1], f"__quoted_{len(self._quoted)}") if match[1] else match[0]

        if len(text) > _LONGEST:
            raise SettingsError(f"An expression may have at most {_LONGEST:,} characters.")
        plain = re.sub(r"""`([^`]+)`|"[^"]*"|'[^']*'""", placeholder, text.strip())
        tokens = tokenize.generate_tokens(io.StringIO(plain).readline)
        return ast.parse(" ".join(_AS_IN_PANDAS.get(token.string, token.string) for token in tokens), mode="eval").body

    def _number(self, node: ast.expr) -> str:
        match node:
            case ast.Constant(int() | float() as value) if math.isfinite(value):
                return repr(float(value))
            case ast.Name() | ast.Subscript(ast.Name(), ast.Constant(int())):
                return self.numbers.setdefault(self._column(node), f"n{len(self.numbers)}")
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
        raise self._refusal(f"may not contain {ast.unparse(node)}")

    def _condition(self, node: ast.expr) -> str:
        return self._test(node) or f"(abs({self._number(node)}) > 0.0)"

    def _test(self, node: ast.expr) -> str | None:
        match node:
            case ast.BoolOp(operator, operands):
                return f"({(' & ' if isinstance(operator, ast.And) else ' | ').join(map(self._condition, operands))})"
            case ast.UnaryOp(ast.Not(), operand):
                return f"(~{self._condition(operand)})"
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
        operand = self._text if of_text else self._number
        return f"({operand(left)} {_COMPARISONS[type(operator)]} {operand(right)})"

    def _text(self, node: ast.expr) -> str:
        match node:
            case ast.Constant(str() as value):
                self._literals[variable := f"s{len(self._literals)}"] = np.array(value.encode())
                return variable
            case ast.Name():
                return self.texts.setdefault(self._column(node), f"t{len(self.texts)}")
        raise self._refusal(f"may not compare {ast.unparse(node)} with text")

    def _column(self, node: ast.expr) -> str:
        name = ast.unparse(node)
        return next((column for column, placeholder in self._quoted.items() if placeholder == name), name)

    def _refusal(self, reason: str) -> SettingsError:
        return SettingsError(
            f"The expression {self.text!r} {reason}. Use columns, numbers, arithmetic, comparisons and functions "
            "such as log and asinh, with `backticks` around a name that has spaces or dots."
        )


def derivation(text: str) -> tuple[str, Expression]:
    if not (match := re.fullmatch(r"\s*`?([^=`<>!]+?)`?\s*=(?!=)(.+)", text, re.DOTALL)):
        raise SettingsError(f"--derive takes NAME=EXPRESSION, such as 'gr=g-r', not {text!r}.")
    return match[1], Expression(match[2])
