"""The parser reads generated digraphs as Graphviz does."""

from hypothesis import given, settings, strategies as st

from attractor.graph.dot import parse
from attractor.graph.source import Source
from tests.support.needs import missing

NAMES = [
    "a",
    "b",
    "B",
    "_c1",
    "été",
    "名",
    "7",
    "-1.5",
    ".5",
    '"a"',
    '"two words"',
    '"node"',
    '"x:y"',
    '"a" + "b"',
    "ab",
]
VALUES = [*NAMES, '""', r'"say \"hi\""', '"// /* #"', '"one\ntwo"', '"one\\\ntwo"', r'"\d \$"', '<<b>"x"</b> y>']
KEYS = ["x", "y", "é", '"z z"']
PORTS = ["", "", "", ":p", ":p:n", ' : "q r"', ":p : sw"]
BLANKS = [" ", " ", "\n", "\t", ' /* " } */ ', " // ' {\n", "\n# a -> b\n"]


def digraph(random):
    pick, strict = random.choice, random.random() < 0.25

    def some(make, least, most, separator=" "):
        return separator.join(make() for _ in range(random.randint(least, most)))

    def keyword(word):
        return pick([word, word.upper(), word.title()])

    def attribute():
        return f"{pick(KEYS)}{pick(BLANKS)}={pick(VALUES)}"

    def attributes(least=0):
        return some(lambda: f"[{some(attribute, 0, 3, pick([',', ';', ' ']))}]", least, 2)

    def subgraph(depth):
        name = pick(["", keyword("subgraph"), "subgraph s", 'subgraph "s"', "subgraph cluster_t"])
        return f"{name} {body(depth + 1)}"

    def end(depth):
        if depth < 3 and random.random() < 0.2:
            return subgraph(depth)
        return some(lambda: pick(NAMES) + pick(PORTS), 1, 2, ",")

    def statement(depth):
        match pick(["node", "edge", "graph", "assignment", "end", "end", "edges", "edges"]):
            case "assignment":
                return attribute()
            case "end":
                return f"{end(depth)} {attributes()}"
            case "edges":
                key = "" if strict else pick(["", "[key=k]", "[key=l]"])
                return f"{some(lambda: end(depth), 2, 3, pick(['->', ' -> ']))} {attributes()}{key}"
            case word:
                return f"{keyword(word)} {attributes(1)}"

    def body(depth):
        return "{" + some(lambda: statement(depth) + pick([";", ";", " ;"]) + pick(BLANKS), 0, 6 - depth) + "}"

    return f"{keyword('strict') * strict} {keyword('digraph')} {pick(['', *NAMES])} {body(0)}"


def plain(attributes):
    """Graphviz keeps ports as attributes, and cannot tell an empty value from none."""
    return sorted((k, v) for k, v in attributes.items() if v and k not in ("key", "headport", "tailport"))


def ours(text):
    def values(attributes):
        return plain({name: value for name, (value, _) in attributes.items()})

    graph = parse(Source("generated.dot", text))
    nodes = [(node.id, values(node.defaults | node.attributes)) for node in graph.nodes.values()]
    edges = sorted((link.source, link.target, values(link.attributes)) for link in graph.links)
    return values(graph.attributes), nodes, edges


def theirs(text):
    try:
        from pygraphviz import AGraph
    except ImportError:
        missing("pygraphviz")

    def values(attributes):
        return plain({name: attributes.get(name) for name in ("x", "y", "é", "z z")})

    graph = AGraph(string=text)
    nodes = [(str(node), values(node.attr)) for node in graph.nodes()]
    edges = sorted((str(edge[0]), str(edge[1]), values(edge.attr)) for edge in graph.edges())
    return values(graph.graph_attr), nodes, edges


@settings(max_examples=200)
@given(st.randoms(use_true_random=True))
def test_the_parser_agrees_with_graphviz(random):
    text = digraph(random)
    assert ours(text) == theirs(text), text


def test_escapes_and_bare_words_go_beyond_graphviz():
    _, nodes, _ = ours(r'digraph { a [p="1\n2\t3\\n", timeout=900s, m=openai/gpt-5.2, a.b=summary:high] }')
    assert dict(nodes[0][1]) == {"p": "1\n2\t3\\n", "timeout": "900s", "m": "openai/gpt-5.2", "a.b": "summary:high"}
