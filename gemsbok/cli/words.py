"""How commands put generations and users' text into words."""

import json
from typing import Any

from gemsbok.wording import figure


def printable(text: str) -> str:
    """A cause may quote an id, which must not drive the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def labelled(rows: list[tuple[str, Any]]) -> list[str]:
    return [f"  {label:<13} {printable(text)}" for label, text in rows if text]


def chosen(choices: dict[str, Any]) -> str:
    """Spelled as in the settings file, with the remark under the key `why` last."""
    listed = ", ".join(f"{k} = {json.dumps(v)}" for k, v in choices.items() if k != "why")
    return f"{listed} ({choices['why']})" if "why" in choices else listed


def scored(generation: dict[str, Any]) -> str:
    found = generation["evaluation"]
    if not found or not found["measure"]:
        return ""
    return (
        f"{found['measure']} {figure(found['score'])}, "
        f"against {figure(found['baseline'])} for a trivial model"
    )
