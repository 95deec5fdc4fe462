"""Generates the OpenAPI document from the routes and their structs."""

import inspect
import re
from typing import Any, get_args

import msgspec
from starlette.responses import Response

from batchwright import __version__
from batchwright.api.routes import Route
from batchwright.app.intake import Upload
from batchwright.protocol.formats import GZIP, TAR, Format
from batchwright.protocol.http import Problem

_REFERENCE = "#/components/schemas/{name}"


def document(routes: list[Route]) -> dict[str, Any]:
    types = list(
        dict.fromkeys(
            [Problem, *(kind for route in routes for kind in (_response_type(route), _body_type(route)) if kind)]
        )
    )
    queries = list(dict.fromkeys(route.parameters["query"] for route in routes if "query" in route.parameters))
    references, components = msgspec.json.schema_components([*types, *queries], ref_template=_REFERENCE)
    schemas = dict(zip(types, references, strict=False)) | {kind: components.pop(kind.__name__) for kind in queries}
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Batchwright", "version": __version__, "license": {"name": "MIT", "identifier": "MIT"}},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _response_type(route: Route) -> Any:
    """Return the type of a route's JSON response, or None if it has none."""
    options = get_args(route.returns) if Response in get_args(route.returns) else [route.returns]
    return next((kind for kind in options if kind not in (Response, type(None))), None)


def _body_type(route: Route) -> Any:
    """Return the type of a route's JSON request body, or None if it has none."""
    return route.parameters.get("body") or (None if route.takes is Upload else route.takes)


def _operation(route: Route, schemas: dict[Any, Any]) -> dict[str, Any]:
    text, name = inspect.getdoc(route.handler) or "", route.handler.__name__
    content = {media_type: {"schema": {"type": "string"}} for media_type in route.streams}
    content |= {"application/json": {"schema": schemas[answer]}} if (answer := _response_type(route)) else {}
    problem = {"description": "A refusal.", "content": {"application/problem+json": {"schema": schemas[Problem]}}}
    operation = {
        "operationId": name,
        "tags": [route.handler.__module__.rpartition(".")[2]],
        "summary": text.partition(". ")[0].removesuffix("."),
        "description": text + (f" Needs the role {route.role}." if route.role else ""),
        "security": [{"token": []}] if route.role else [],
        "parameters": _parameters(route, schemas),
        "responses": {str(route.status): {"description": "Done.", "content": content}, "4XX": problem, "503": problem},
    }
    if route.takes is Upload:
        operation["requestBody"] = {"required": True, "content": {str(kind): {} for kind in (*Format, GZIP, TAR)}}
    elif body := _body_type(route):
        is_required = any(field.required for field in msgspec.structs.fields(body))
        operation["requestBody"] = {"required": is_required, "content": {"application/json": {"schema": schemas[body]}}}
    return operation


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
