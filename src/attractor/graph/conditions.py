"""Edge conditions: comparisons, joined by `&&` and `||`, with `!` and parentheses."""

import operator
import re
from collections.abc import Callable, Iterator
from typing import NoReturn

from msgspec import Struct

from attractor.graph.source import CURLY_QUOTES
from attractor.graph.variables import Lookup, as_text
from attractor.graph.words import outcome_word, plain_label

MAX_NESTING = 50

_ORDERINGS: dict[str, Callable[[float, float], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_KEY = re.compile(r"\s*([^\W\d][\w.-]*)")
_OPERATOR = re.compile(r"\s*(==|!=|<=|>=|=|<|>|contains\b)")
_VALUE = re.compile(r"""\s*(?:"((?:[^"\\]|\\.)*+)"|'([^']*)'|([^&|()=<>"]*))""", re.DOTALL)
_SYMBOL = re.compile(r"\s*(&&|\|\||[!()]|\Z)")


class Comparison(Struct, frozen=True):
    key: str
    operator: str
    """Empty for a bare key, which tests that the value is set and not false."""
    value: str

    def holds(self, lookup: Lookup) -> bool:
        found = lookup(self.key)
        text = as_text(found)
        match self.operator:
            case "=" | "!=":
                return self._equals(found, text) == (self.operator == "=")
            case "contains":
                items: list[object] | None = found if isinstance(found, list) else None  # pyright: ignore[reportUnknownVariableType]
                return self.value in (text if items is None else map(as_text, items))
            case "":
                return text.strip().lower() not in ("", "false", "0", "[]", "{}")
            case ordering:
                return (number := _number(text)) is not None and _ORDERINGS[ordering](number, float(self.value))

    def _equals(self, found: object, text: str) -> bool:
        if self.key == "preferred_label":
            return plain_label(text) == plain_label(self.value)
        if type(found) in (int, float):
            return found == _number(self.value)
        return text == self.value

    def comparisons(self) -> "Iterator[Comparison]":
        yield self


class Not(Struct, frozen=True):
    term: "Condition"

    def holds(self, lookup: Lookup) -> bool:
        return not self.term.holds(lookup)

    def comparisons(self) -> Iterator[Comparison]:
        return self.term.comparisons()


class Junction(Struct, frozen=True):
    symbol: str
    terms: "tuple[Condition, ...]"

    def holds(self, lookup: Lookup) -> bool:
        return (all if self.symbol == "&&" else any)(term.holds(lookup) for term in self.terms)

    def comparisons(self) -> Iterator[Comparison]:
        return (comparison for term in self.terms for comparison in term.comparisons())


Condition = Comparison | Not | Junction


def parse_condition(text: str, rename: Callable[[str], str] = str) -> Condition:
    """Parse a condition, passing each key through `rename`. Raises `ValueError`."""
    parser = _Parser(text, rename)
    condition = parser.junction("||", 0)
    if not parser.take(""):
        parser.fail("`&&`, `||` or the end")
    return condition


class _Parser:
    def __init__(self, text: str, rename: Callable[[str], str]) -> None:
        self.text = text
        self.rename = rename
        self.at = 0

    def junction(self, symbol: str, depth: int) -> Condition:
        terms: list[Condition] = []
        while not terms or self.take(symbol):
            terms.append(self.junction("&&", depth) if symbol == "||" else self.term(depth))
        return terms[0] if len(terms) == 1 else Junction(symbol, tuple(terms))

    def term(self, depth: int) -> Condition:
        if depth > MAX_NESTING:
            raise ValueError(f"it is nested more than {MAX_NESTING} deep")
        if self.take("!"):
            return Not(self.term(depth + 1))
        if not self.take("("):
            return self.comparison()
        inner = self.junction("||", depth + 1)
        if not self.take(")"):
            self.fail("`)`")
        return inner

    def comparison(self) -> Comparison:
        key = self.rename((self.match(_KEY) or self.fail("a name such as `outcome`"))[1])
        if not (symbol := self.match(_OPERATOR)):
            return Comparison(key, "", "")
        double, single, bare = (self.match(_VALUE) or self.fail("a value")).groups()
        if bare is not None and not bare.strip():
            self.fail('a value (the empty one is "")')
        if bare and bare.startswith(CURLY_QUOTES):
            raise ValueError(f"`{bare[:30]}` has curly quotes, where straight ones are needed")
        value = bare.strip() if bare else single if double is None else re.sub(r'\\(["\\])', r"\1", double)
        if symbol[1] in _ORDERINGS and _number(value) is None:
            raise ValueError(f"`{symbol[1]}` compares numbers, and `{value}` is not one")
        if key == "outcome" or key.endswith(".outcome"):
            value = outcome_word(value)
        return Comparison(key, "=" if symbol[1] == "==" else symbol[1], value)

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self.text, self.at):
            self.at = match.end()
        return match

    def take(self, symbol: str) -> bool:
        match = _SYMBOL.match(self.text, self.at)
        return match is not None and match[1] == symbol and self.match(_SYMBOL) is not None

    def fail(self, wanted: str) -> NoReturn:
        rest = self.text[self.at :].strip()
        raise ValueError(f"expected {wanted}, found {repr(rest[:30]) if rest else 'the end'}")


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
