"""Turns typed functions into routes, and the same types into an OpenAPI document."""

import re
from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any, TypeVar, get_args, get_type_hints

import msgspec
from aiohttp import web

from attractor.errors import AttractorError
from attractor.server.service import Service
from attractor.server.shapes import Failure

SERVICE = web.AppKey("service", Service)

Function = TypeVar("Function", bound=Callable[..., Awaitable[object]])


def reply(value: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), status=status, content_type="application/json")


class Route:
    """Its function may take `service`, `request`, `body`, `query`, `qid` and `run`, the id of a run that exists.

    It returns data for JSON, or a response of its own. Its docstring is the summary.
    """

    def __init__(self, method: str, path: str, function: Callable[..., Any], also: str, statuses: list[int]) -> None:
        self.method, self.path, self.function, self.also, self.statuses = method, path, function, also, statuses
        self.takes = get_type_hints(function)
        gives = self.takes.pop("return")
        self.gives = get_args(gives)[0] if web.Response in get_args(gives) else gives

    async def handle(self, request: web.Request) -> web.StreamResponse:
        service = request.app[SERVICE]
        given: dict[str, Any] = {"service": service, "request": request, **request.match_info}
        if "id" in given:
            given["run"] = service.listing(given["id"]).id
        try:
            if query := self.takes.get("query"):
                given["query"] = msgspec.convert(dict(request.query), query, strict=False)
            if body := self.takes.get("body"):
                given["body"] = msgspec.json.decode(await request.read() or b"{}", type=body)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise AttractorError(f"the request cannot be read: {error}; /openapi.json gives its form") from error
        result = await self.function(**{name: given[name] for name in self.takes})
        return result if isinstance(result, web.StreamResponse) else reply(result, self.statuses[0])


class Routes(list[Route]):
    def __call__(self, method: str, path: str, *statuses: int, also: str = "") -> Callable[[Function], Function]:
        """`also` is a media type that it can give, other than JSON."""

        def add(function: Function) -> Function:
            self.append(Route(method, path, function, also, list(statuses) or [200]))
            return function

        return add

    def document(self) -> dict[str, Any]:
        kinds = [Failure, *(kind for r in self for kind in (r.gives, r.takes.get("body"), r.takes.get("query")))]
        kinds = [kind for kind in kinds if kind not in (None, web.StreamResponse)]
        references, schemas = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
        content = {kind: {"application/json": {"schema": each}} for kind, each in zip(kinds, references, strict=True)}
        paths: dict[str, dict[str, Any]] = {}
        for route in self:
            paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, content, schemas)
        return {
            "openapi": "3.1.0",
            "info": {"title": "Attractor", "version": version("attractor")},
            "security": [{"token": list[str]()}],
            "paths": paths,
            "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        }


def _operation(route: Route, content: dict[Any, dict[str, Any]], schemas: dict[str, Any]) -> dict[str, Any]:
    parameters: list[dict[str, Any]] = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"{(\w+)}", route.path)
    ]
    if query := route.takes.get("query"):
        required = (schema := schemas[query.__name__])["required"]
        for name, field in schema["properties"].items():
            parameters.append({"name": name, "in": "query", "required": name in required, "schema": field})
    other = {route.also: {"schema": {"type": "string"}}} if route.also else {}
    done = {"description": "It was done.", "content": content.get(route.gives, {}) | other}
    refused = {"description": "It was refused.", "content": content[Failure]}
    return {
        "operationId": route.function.__name__,
        "summary": route.function.__doc__,
        "parameters": parameters,
        **({"requestBody": {"content": content[route.takes["body"]]}} if "body" in route.takes else {}),
        "responses": {**{str(status): done for status in route.statuses}, "4XX": refused},
    }
