"""The DOT parser: Graphviz's digraph syntax, and bare values such as `900s` and `a.b`."""

import re
from itertools import pairwise
from typing import NoReturn

from msgspec import Struct

from attractor.graph.source import CURLY_QUOTES, PipelineError, Source

MAX_NESTING = 100
MAX_EDGES = 500_000
MAX_ATTRIBUTES = 5_000_000
"""A default counts each time that it is handed on, which is how a small file could fill the memory."""

Attributes = dict[str, tuple[str, int]]
"""Each attribute's value, and the place where it is set."""

_KEYWORDS = frozenset({"digraph", "edge", "graph", "node", "strict", "subgraph"})
_ESCAPE = re.compile(r'\\(["\\nt\n])')
_ESCAPED = {'"': '"', "\\": "\\", "n": "\n", "t": "\t", "\n": ""}
_NOT_NAMES = frozenset({"", "->", "--", *"!#$%&'()*+,-/:;=>?@[\\]^`{|}~", *map(chr, [*range(32), 127])})


class Node(Struct, gc=False):
    id: str
    at: int
    defaults: Attributes
    """What `node [...]` had set when the node was first mentioned."""
    attributes: Attributes
    declared: bool = False
    """Whether it has a statement of its own, besides being an end of edges."""


class Link(Struct, gc=False):
    source: str
    target: str
    at: int
    attributes: Attributes


class Subgraph(Struct):
    name: str
    attributes: Attributes = {}
    node_defaults: Attributes = {}
    edge_defaults: Attributes = {}
    members: dict[str, None] = {}
    children: "dict[str, Subgraph]" = {}


class Digraph(Struct):
    """A file's graph as written. A transform takes one and returns one."""

    name: str
    source: Source
    attributes: Attributes
    nodes: dict[str, Node]
    links: list[Link]
    subgraphs: list[Subgraph]


def parse(source: Source) -> Digraph:
    """Parse one digraph, or raise `PipelineError` for its first fault."""
    return _Parser(source).digraph()


class _Parser:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.tokens = source.tokens
        self.at = 0
        self.strict = False
        self.scopes = [Subgraph("")]
        self.node_defaults: Attributes = {}
        self.edge_defaults: Attributes = {}
        self.nodes: dict[str, Node] = {}
        self.links: list[Link] = []
        self.named_links: dict[tuple[str, str, str], Link] = {}
        self.subgraphs: list[Subgraph] = []
        self.handed_on = 0

    def digraph(self) -> Digraph:
        self.strict = self.take("strict")
        if self.tokens[self.at].lower() == "graph":
            self.fail("a pipeline is a directed graph", "write `digraph` in place of `graph`")
        self.expect("digraph", "begin the file with `digraph Name {`")
        if (unclosed := self.source.unclosed()) is not None:
            self.at = unclosed
            self.fail(
                "this string or comment is never closed",
                'close it, or look for a stray quote above; a quote inside a string is written \\"',
            )
        name = "" if self.tokens[self.at] == "{" else self.name("the graph's name or `{`")
        self.body()
        self.take(";")
        if self.tokens[self.at]:
            self.fail("there is text after the graph's closing `}`", "keep one digraph in a file")
        return Digraph(name, self.source, self.scopes[0].attributes, self.nodes, self.links, self.subgraphs)

    def body(self) -> None:
        self.expect("{", "open the body with `{`")
        while (token := self.tokens[self.at]) != "}":
            if not token:
                self.fail("the file ends inside `{`", "add the missing `}`")
            elif token == ";":
                self.at += 1
            elif (keyword := token.lower()) in ("graph", "node", "edge"):
                self.defaults(keyword)
            else:
                self.statement()
        self.at += 1

    def defaults(self, keyword: str) -> None:
        if self.tokens[self.at + 1] != "[":
            self.fail(f"`{keyword}` is a DOT keyword", f'follow it with `[`, or quote it: "{keyword}"')
        self.at += 1
        scope, attributes = self.scopes[-1], self.attributes()
        self.hand_on(len(self.node_defaults) + len(self.edge_defaults))
        if keyword == "graph":
            scope.attributes |= attributes
        elif keyword == "node":
            scope.node_defaults |= attributes
            self.node_defaults = self.node_defaults | attributes
        else:
            scope.edge_defaults |= attributes
            self.edge_defaults = self.edge_defaults | attributes

    def statement(self) -> None:
        start = self.at
        if self.tokens[start + 1] == "=":
            self.attribute(self.scopes[-1].attributes)
            return
        ends = [(self.end(), start)]
        while self.tokens[self.at] == "->":
            self.at = at = self.at + 1
            ends.append((self.end(), at))
        if self.tokens[self.at] == "--":
            self.fail("`--` is an undirected edge", "write `->`")
        attributes = self.attributes()
        if len(ends) > 1:
            for (sources, _), (targets, at) in pairwise(ends):
                self.link(sources, targets, at, attributes)
        elif isinstance(names := ends[0][0], list):
            self.hand_on(len(names) * len(attributes))
            for name in names:
                node = self.nodes[name]
                node.attributes |= attributes
                if not node.declared:
                    node.declared, node.at = True, start

    def end(self) -> list[str] | dict[str, None]:
        """One end of an edge: a list of nodes, or the members of a subgraph."""
        token = self.tokens[self.at]
        if token == "{" or token.lower() == "subgraph":
            return self.subgraph().members
        names = [self.node()]
        while self.tokens[self.at] == ",":
            self.at += 1
            names.append(self.node())
        return names

    def node(self) -> str:
        at = self.at
        token = self.tokens[at]
        if token.lower() in _KEYWORDS:
            self.fail(f"`{token}` is a DOT keyword", f'rename the stage, or quote it: "{token}"')
        name = self.name("a stage name")
        if token[0] not in '"<':
            name = name.partition(":")[0]
        while self.tokens[self.at] == ":":
            self.at += 1
            self.name("a port")
        if name not in self.nodes:
            self.hand_on(len(self.node_defaults))
            self.nodes[name] = Node(name, at, self.node_defaults, {})
        if len(self.scopes) > 1:
            for scope in self.scopes[1:]:
                scope.members[name] = None
        return name

    def subgraph(self) -> Subgraph:
        if len(self.scopes) > MAX_NESTING:
            self.fail(f"subgraphs are nested more than {MAX_NESTING} deep", "flatten them")
        named = self.take("subgraph") and self.tokens[self.at] != "{"
        name = self.name("the subgraph's name or `{`") if named else ""
        parent = self.scopes[-1]
        if not named or (scope := parent.children.get(name)) is None:
            scope = Subgraph(name)
            self.subgraphs.append(scope)
        if named:
            parent.children[name] = scope
        outer = self.node_defaults, self.edge_defaults
        self.node_defaults = self.node_defaults | scope.node_defaults
        self.edge_defaults = self.edge_defaults | scope.edge_defaults
        self.hand_on(len(self.node_defaults) + len(self.edge_defaults))
        self.scopes.append(scope)
        self.body()
        self.scopes.pop()
        self.node_defaults, self.edge_defaults = outer
        return scope

    def link(
        self, sources: list[str] | dict[str, None], targets: list[str] | dict[str, None], at: int, given: Attributes
    ) -> None:
        if len(self.links) + len(sources) * len(targets) > MAX_EDGES:
            self.at = at
            self.fail(f"the graph has more than {MAX_EDGES:,} edges", "split it into child pipelines")
        self.hand_on(len(sources) * len(targets) * (len(self.edge_defaults) + len(given)))
        # Graphviz takes two edges to be one in a strict graph, or when they have the same key.
        key = "" if self.strict else given["key"][0] if "key" in given else None
        for source in sources if targets else ():
            for target in targets:
                link = Link(source, target, at, self.edge_defaults | given)
                first = link if key is None else self.named_links.setdefault((source, target, key), link)
                if first is link:
                    self.links.append(link)
                else:
                    first.attributes |= given

    def hand_on(self, attributes: int) -> None:
        self.handed_on += attributes
        if self.handed_on > MAX_ATTRIBUTES:
            self.fail(f"the stages and edges have more than {MAX_ATTRIBUTES:,} attributes in all", "set fewer defaults")

    def attributes(self) -> Attributes:
        found: Attributes = {}
        tokens = self.tokens
        while tokens[self.at] == "[":
            self.at += 1
            while (token := tokens[self.at]) != "]":
                if token == "," or token == ";":
                    self.at += 1
                else:
                    self.attribute(found)
            self.at += 1
        return found

    def attribute(self, into: Attributes) -> None:
        at = self.at
        key = self.name("an attribute or `]`")
        if self.tokens[self.at] != "=":
            self.at = at
            self.fail(
                f"`{key[:40]}` is not followed by `=`",
                'write name="value": quote a value with spaces, write \\" inside one, and close the list with `]`',
            )
        self.at += 1
        into[key] = (self.name("a value"), at)

    def name(self, wanted: str) -> str:
        token = self.tokens[self.at]
        if token in _NOT_NAMES:
            self.unexpected(wanted, "put text that is not a plain word in double quotes")
        if not token.isascii() and token[0] not in '"<':
            self.refuse_lookalikes(token)
        self.at += 1
        if token[0] not in '"<':
            return token
        text = _unquote(token)
        if self.tokens[self.at] != "+":
            return text
        pieces = [text]
        while self.take("+"):
            if not self.tokens[self.at].startswith(('"', "<")):
                self.unexpected("a quoted string", "`+` joins two quoted strings")
            pieces.append(_unquote(self.tokens[self.at]))
            self.at += 1
        return "".join(pieces)

    def refuse_lookalikes(self, word: str) -> None:
        """Graphviz takes these for letters, which is never what was meant."""
        if word.startswith(CURLY_QUOTES) or word.endswith(CURLY_QUOTES):
            self.fail("a curly quote does not begin or end a string", 'write straight quotes: "..."')
        if "\u2192" in word:
            self.fail("`\u2192` is not an edge", "write `->`")
        if not word.isprintable():
            self.fail(f"{word[:40]!r} holds an invisible character", "type the word again, or put it in double quotes")

    def take(self, token: str) -> bool:
        found = self.tokens[self.at].lower() == token
        self.at += found
        return found

    def expect(self, token: str, fix: str) -> None:
        if not self.take(token):
            self.unexpected(f"`{token}`", fix)

    def unexpected(self, wanted: str, fix: str) -> NoReturn:
        token = self.tokens[self.at]
        self.fail(f"expected {wanted}, found {repr(token[:40]) if token else 'the end of the file'}", fix)

    def fail(self, message: str, fix: str) -> NoReturn:
        raise PipelineError([self.source.diagnostic(self.at, "syntax", "error", message, fix)])


def quote(text: str) -> str:
    """The DOT string that is read as this text."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _unquote(token: str) -> str:
    """Unknown escapes stay as written: prompts and commands are full of `\\d` and `\\$`."""
    text = token[1:-1]
    return _ESCAPE.sub(lambda match: _ESCAPED[match[1]], text) if token[0] == '"' and "\\" in text else text
