"""The base of views, which lets a web framework send one as the HTTP API does."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct


class View(Struct):
    """A struct that `dict` and pydantic understand, so that a FastAPI endpoint can return it.

    Pydantic's schemas are plain dicts, so it need not be imported.
    """

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        """Yield each field's name and JSON value. FastAPI calls `dict` on an object of a type that it does not know."""
        return iter(_as_json(self).items())

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> dict[str, Any]:
        def validate(value: Any) -> Any:
            return value if isinstance(value, cls) else msgspec.convert(value, source)

        return {
            "type": "function-plain",
            "function": {"type": "no-info", "function": validate},
            "serialization": {"type": "function-plain", "function": _as_json},
        }

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: Any) -> Any:
        (schema,), definitions = msgspec.json.schema_components([cls], ref_template="{name}")
        return _inlined(schema, definitions)


def _as_json(view: View) -> dict[str, Any]:
    return msgspec.json.decode(msgspec.json.encode(view), type=dict[str, Any])


def _inlined(schema: Any, definitions: dict[str, Any]) -> Any:
    """Replace each reference by its definition, since pydantic refuses references that it did not make."""
    if isinstance(schema, list):
        return [_inlined(item, definitions) for item in schema]
    if not isinstance(schema, dict):
        return schema
    whole = definitions[schema["$ref"]] | schema if "$ref" in schema else schema
    return {key: _inlined(value, definitions) for key, value in whole.items() if key not in ("$ref", "discriminator")}
