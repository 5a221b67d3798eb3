"""`model_stylesheet`: CSS-like rules that set stage attributes."""

import re
from collections.abc import Iterable

from attractor.graph.source import CURLY_QUOTES

MAX_DECLARATIONS = 100

_COMMENT = re.compile(r"""("[^"]*"|'[^']*')|/\*.*?(?:\*/|\Z)""", re.DOTALL)
_SELECTORS = re.compile(r"\s*+([^{};]++)\{")
_SELECTOR = re.compile(r"\*|[.#]?[\w-]+")
_DECLARATION = re.compile(r"""[\s;]*+([\w.-]++)\s*+[:=]\s*+(?:"([^"]*+)"|'([^']*+)'|([^;{}\n"]++))""")
_END = re.compile(r"[\s;]*+\}")

Declarations = dict[str, str]


class Stylesheet:
    def __init__(self, text: str) -> None:
        """Raises `ValueError`."""
        self.rules: dict[str, dict[str, tuple[int, str]]] = {}
        """For each selector, the last value that it gives each attribute, after that rule's place in the sheet."""
        text = _COMMENT.sub(lambda match: match[1] or " ", text).rstrip()
        at = 0
        while at < len(text):
            if not (head := _SELECTORS.match(text, at)):
                raise ValueError(f"expected a selector and `{{` at {text[at:].strip()[:30]!r}")
            declarations: Declarations = {}
            at = head.end()
            while not (end := _END.match(text, at)):
                if not (found := _DECLARATION.match(text, at)):
                    raise ValueError(f"expected `name: value;` or `}}` at {text[at:].strip()[:30]!r}")
                if found[4] and re.search(r"\s[\w.]+:", found[4]):
                    raise ValueError(f"a `;` is missing in {found[0].strip()[:60]!r}")
                if found[4] and found[4].startswith(CURLY_QUOTES):
                    raise ValueError(f"`{found[4][:30]}` has curly quotes, where straight ones are needed")
                declarations[found[1]] = (found[2] or found[3] or found[4] or "").strip()
                at = found.end()
            at = end.end()
            for selector in map(str.strip, head[1].split(",")):
                if not _SELECTOR.fullmatch(selector):
                    raise ValueError(f"`{selector[:30]}` is not `*`, a shape, a `.class` or a `#stage`")
                rule = self.rules.setdefault(selector, {})
                rule.update({name: (at, value) for name, value in declarations.items()})
                if len(rule) > MAX_DECLARATIONS:
                    raise ValueError(f"`{selector[:30]}` sets more than {MAX_DECLARATIONS} attributes")

    def matching(self, selectors: Iterable[str]) -> Declarations:
        """What selectors of one specificity set between them. A later rule wins."""
        declared = [item for selector in selectors for item in self.rules.get(selector, {}).items()]
        declared.sort(key=lambda item: item[1][0])
        return {name: value for name, (_, value) in declared}
