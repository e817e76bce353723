"""Reads a pipeline's TOML file, and fills in its `${NAME}` values without ever showing them."""

import os
import re
import tomllib
import unicodedata
from os import PathLike
from pathlib import Path
from typing import Any

from kpipe.applications.configuration import at, build
from kpipe.applications.registry import Registry
from kpipe.errors import ConfigError
from kpipe.pipeline import Pipeline

_REFERENCE = re.compile(r"\$\$\{|\$\{(?:(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^{}]*))?\})?")


def pipeline_from_file(path: str | PathLike[str], registry: Registry) -> Pipeline:
    used: dict[str, str] = {}
    try:
        with at(str(path)):
            return build(_filled(_read(Path(path)), "", used), registry, Path(path).parent)
    except ConfigError as error:
        message = _without_values(str(error), used)
    raise ConfigError(message)  # out here, so that it does not carry the original along


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"It cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise ConfigError(f"Byte {error.start} is not UTF-8. Save the file as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"It is not valid TOML: {error}.{_odd_character(text, error)}") from None


def _odd_character(text: str, error: Exception) -> str:
    """Names what pasting leaves behind. The line itself is not shown, as it may hold a secret."""
    if not (place := re.search(r"line (\d+), column (\d+)", str(error))):
        return ""
    found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
    if found == "`":
        return " Remove the Markdown fence."
    return "" if found.isascii() else f" There it has a {unicodedata.name(found, 'control code')}."


def _filled(value: Any, place: str, used: dict[str, str]) -> Any:
    """After parsing, so that a variable's text can never add a key or end a string."""
    if isinstance(value, dict):
        return {k: _filled(v, f"{place}.{k}".lstrip("."), used) for k, v in value.items()}
    if isinstance(value, list):
        return [_filled(item, f"{place}[{n}]", used) for n, item in enumerate(value, 1)]
    if not isinstance(value, str):
        return value
    with at(place):
        return _REFERENCE.sub(lambda reference: _look_up(reference, used), value)


def _look_up(reference: re.Match[str], used: dict[str, str]) -> str:
    name, default = reference.group("name", "default")
    if reference[0] == "$${":
        return "${"
    if name is None:
        raise ConfigError("Write ${NAME} or ${NAME:-default}, or $${ for the characters ${.")
    if found := os.environ.get(name):
        used[name] = found
        return found
    if default is None:
        raise ConfigError(
            f"The environment variable {name} is not set, or is empty. Set it, or give a default: "
            f"${{{name}:-default}}."
        )
    return default


def _without_values(message: str, used: dict[str, str]) -> str:
    """Whatever refused a value may have quoted it, escaped it, or split it at commas or lines."""
    names: dict[str, str] = {}
    for name, value in used.items():
        parts = [part.strip() for part in re.split(r"[,\r\n]", value)]
        for text in filter(None, [value, *parts]):
            forms = (text, repr(text)[1:-1], repr(f'"{text}')[2:-1])
            names |= dict.fromkeys(forms, name)
    if not names:
        return message
    # A short value is hidden only where it stands alone, or it would break up the other words.
    found = "|".join(
        re.escape(text) if len(text) > 5 else rf"(?<![\w\[]){re.escape(text)}(?![\w\]])"
        for text in sorted(names, key=len, reverse=True)
    )
    return re.sub(found, lambda match: f"${{{names[match[0]]}}}", message)
