"""Describes the settings to people: in the commented TOML file, and in errors."""

import json
import re
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec import inspect

from spamfilter.config.settings import Config


class Setting(NamedTuple):
    key: str
    expected: str
    default: object  # None if unset
    example: object
    description: str


class Table(NamedTuple):
    name: str
    description: str
    settings: list[Setting]
    repeated: bool = False


def tables(cls: type[msgspec.Struct] = Config, name: str = "", many: bool = False) -> list[Table]:
    info = inspect.type_info(cls)
    assert isinstance(info, inspect.StructType)
    found = [Table(name, cls.__doc__ or "", [], many)]
    for field in info.fields:
        kind, path = field.type, f"{name}.{field.name}".lstrip(".")
        if isinstance(kind, inspect.StructType):
            found += tables(kind.cls, path)
        elif isinstance(kind, inspect.VarTupleType):
            assert isinstance(kind.item_type, inspect.StructType)
            found += tables(kind.item_type.cls, path, many=True)
        else:
            assert isinstance(kind, inspect.Metadata) and kind.extra_json_schema
            about = kind.extra_json_schema["description"]
            example: Any = kind.extra_json_schema.get("examples", [None])[0]
            if isinstance(kind.type, inspect.DictType):
                rows = [Setting(k, "a list of strings", None, v, "") for k, v in example.items()]
                found.append(Table(path, about, rows))
            else:
                default = field.default if example is None else None
                found[0].settings.append(
                    Setting(field.encode_name, _expected(kind.type), default, example, about)
                )
    return found


def _expected(kind: inspect.Type) -> str:
    match kind:
        case inspect.UnionType() if any(isinstance(t, inspect.VarTupleType) for t in kind.types):
            return "a string or a list of strings"
        case inspect.DictType():
            return "a table of conditions"
        case inspect.DateTimeType():
            return "a day, or a day and a time"
        case inspect.UnionType():
            return _expected(kind.types[0])
        case inspect.LiteralType():
            return "one of " + ", ".join(map(json.dumps, kind.values))
        case inspect.IntType() | inspect.FloatType():
            noun = "a whole number" if isinstance(kind, inspect.IntType) else "a number"
            low = f"from {kind.ge}" if kind.gt is None else f"above {kind.gt}"
            return f"{noun} {low} up" + (f" to {kind.le}" if kind.le else "")
        case inspect.BoolType():
            return "true or false"
        case inspect.VarTupleType():
            return "a list of strings"
    return "a string"


def explain_error(message: str) -> tuple[str, str]:
    """Turns a validation error of msgspec into a dotted key and what was expected there."""
    text, _, where = message.partition(" - at `$.")
    path = re.sub(r"\[.*?\]", "", where.rstrip("`"))
    known = {f"{t.name}.{s.key}".lstrip("."): s for t in tables() for s in t.settings}
    if unknown := re.search(r"unknown field `(.*)`", text, re.DOTALL):
        names = [key.rpartition(".") for key in (*known, *(t.name for t in tables()[1:]))]
        beside = [name for section, _, name in names if section == path]
        key = f"{path}.{unknown[1].encode('unicode_escape').decode()}".lstrip(".")
        homes = [f"[{section}]" for section, _, name in names if section and name == unknown[1]]
        hint = f"; this key belongs under {' or '.join(homes)}" if homes else ""
        return key, f"unknown key; expected one of {', '.join(beside)}{hint}"
    if path == "categories":
        return path, 'expected a list of folders for each name, as in Receipts = ["Receipts"]'
    if not (setting := known.get(path)):
        return path, text
    sample = setting.default if setting.example is None else setting.example
    return path, f"expected {setting.expected}" + f", as in {in_toml(sample)}" * bool(sample)


def as_toml(values: Mapping[str, object] | None = None) -> str:
    """Every setting as a comment, except that those in `values`, by dotted name, are set."""
    return "\n".join(_toml_lines(values or {}))


def _toml_lines(values: Mapping[str, object]) -> Iterator[str]:
    yield "# A setting behind # shows its default or, if marked as an example, is unset.\n"
    for table in tables():
        if table.name:
            yield f"\n{_comment(table.description)}"
            yield f"#[[{table.name}]]\n" if table.repeated else f"[{table.name}]\n"
        for setting in table.settings:
            name = f"{table.name}.{setting.key}".lstrip(".")
            choices = setting.expected.removeprefix("one of ")
            note = "" if choices == setting.expected else f" One of {choices}."
            if setting.description:
                yield _comment(setting.description + note)
            if name in values:
                yield f"{setting.key} = {json.dumps(values[name], ensure_ascii=False)}\n"
            elif setting.example is None:
                yield f"#{setting.key} = {json.dumps(setting.default)}\n"
            else:
                yield f"#{setting.key} = {in_toml(setting.example)}  # an example\n"


def in_toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {in_toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value)


def _comment(text: str) -> str:
    return textwrap.fill(text, 96, initial_indent="# ", subsequent_indent="# ")
