"""Generates the OpenAPI document from the routes and their structs."""

import inspect
import re
from typing import Any, get_args

import msgspec
from starlette.responses import Response

from batchwright import __version__
from batchwright.api.routes import Route
from batchwright.app.upload import Upload
from batchwright.protocol.formats import GZIP, TAR, Format
from batchwright.protocol.http import Problem
from batchwright_events.options import Options

_REFERENCE = "#/components/schemas/{name}"

# Client generators can send a file only as application/octet-stream, so the other media types are given in words.
_FILE = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_FILE_TYPES = (
    "As application/octet-stream, the file's format is told from its content. "
    f"Content-Type may instead be one of: {', '.join([*Format, GZIP])}. A tar archive needs {TAR}."
)


def document(routes: list[Route]) -> dict[str, Any]:
    used = (kind for route in routes for kind in (_response_type(route), _body_type(route)) if kind)
    types = list(dict.fromkeys([Problem, *used]))
    queries = list(dict.fromkeys(route.parameters["query"] for route in routes if "query" in route.parameters))
    references, components = msgspec.json.schema_components([*types, *queries], ref_template=_REFERENCE)
    schemas = dict(zip(types, references, strict=False)) | {kind: components.pop(kind.__name__) for kind in queries}
    for body in {_body_type(route) for route in routes}:
        if body and issubclass(body, Options):
            _drop_option_defaults(components[body.__name__])
    _simplify_tuples(components)
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Batchwright", "version": __version__, "license": {"name": "MIT", "identifier": "MIT"}},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _drop_option_defaults(schema: dict[str, Any]) -> None:
    """Remove the defaults of the options in a request body.

    An option that is left out comes from the job's class or the settings. A generated client sends every default that
    it knows, and would override those.
    """
    for name in Options.__struct_encode_fields__:
        schema["properties"][name].pop("default", None)


def _simplify_tuples(node: Any) -> None:
    """Remove `items: false` from every tuple. Generators reject it, and `maxItems` says the same."""
    if isinstance(node, dict):
        if node.get("items") is False:
            del node["items"]
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            _simplify_tuples(child)


def _response_type(route: Route) -> Any:
    """Return the type of a route's JSON response, or None if it has none."""
    options = get_args(route.returns) if Response in get_args(route.returns) else [route.returns]
    return next((kind for kind in options if kind not in (Response, type(None))), None)


def _body_type(route: Route) -> Any:
    """Return the type of a route's JSON request body, or None if it has none."""
    return route.parameters.get("body") or (None if route.takes is Upload else route.takes)


def _operation(route: Route, schemas: dict[Any, Any]) -> dict[str, Any]:
    text, name = inspect.getdoc(route.handler) or "", route.handler.__name__
    content = _response_content(route, schemas)
    notes = [_FILE_TYPES if route.takes is Upload else "", f"Needs the role {route.role}." if route.role else ""]
    problem = {"description": "A refusal.", "content": {"application/problem+json": {"schema": schemas[Problem]}}}
    operation = {
        "operationId": name,
        "tags": [route.handler.__module__.rpartition(".")[2]],
        "summary": text.partition(". ")[0].removesuffix("."),
        "description": " ".join(filter(None, [text, *notes])),
        "security": [{"token": []}] if route.role else [],
        "parameters": _parameters(route, schemas),
        "responses": {str(route.status): {"description": "Done.", "content": content}, "4XX": problem, "503": problem},
    }
    if route.takes is Upload:
        operation["requestBody"] = {"required": True, "content": _FILE}
    elif body := _body_type(route):
        is_required = any(field.required for field in msgspec.structs.fields(body))
        operation["requestBody"] = {"required": is_required, "content": {"application/json": {"schema": schemas[body]}}}
    return operation


def _response_content(route: Route, schemas: dict[Any, Any]) -> dict[str, Any]:
    """Describe a route's answer by media type. JSON comes first, because generators read only the first.

    A file has no schema, which stands for raw bytes. If CSV were a string, a client would decode a workbook as text.
    """
    content: dict[str, Any] = {}
    if answer := _response_type(route):
        content["application/json"] = {"schema": schemas[answer]}
    for media_type in route.streams:
        content[str(media_type)] = {} if isinstance(media_type, Format) else {"schema": {"type": "string"}}
    return content


def _parameters(route: Route, schemas: dict[Any, Any]) -> list[dict[str, Any]]:
    parameters: list[dict[str, Any]] = [
        {"name": name, "in": "path", "required": True, "schema": msgspec.json.schema(route.parameters[name])}
        for name in re.findall(r"{(\w+)}", route.path)
    ]
    query = schemas.get(route.parameters.get("query"), {})
    for name, schema in query.get("properties", {}).items():
        given = next((option for option in schema.get("anyOf", ()) if option != {"type": "null"}), schema)
        parameters.append({"name": name, "in": "query", "required": name in query.get("required", ()), "schema": given})
    if route.header:
        parameters.append({"name": route.header, "in": "header", "schema": {"type": "string"}})
    return parameters
