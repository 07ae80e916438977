"""Writes `gemsbok.toml`, headed by the notes on what did not carry over."""

import os
import textwrap
from pathlib import Path
from typing import Any

import tomlkit

from gemsbok.errors import BadInput
from gemsbok.oryx.conf import Conf

_WIDTH = 96


def notes(conf: Conf) -> list[str]:
    """Lines of plain text. Keys that have the same reason are listed together."""
    lines = []
    for title, reasons in [
        ("These need you:", conf.to_do),
        ("These no longer apply:", conf.dropped),
    ]:
        lines += ["", title] if reasons else []
        for reason in dict.fromkeys(reasons.values()):
            lines += [f"  {_full(key)}" for key in reasons if reasons[key] == reason]
            lines += textwrap.wrap(
                reason, _WIDTH, initial_indent=" " * 6, subsequent_indent=" " * 6
            )
    return list(map(_printable, lines))


def write(out: Path, conf: Conf, settings: dict[str, Any], force: bool) -> None:
    if out.exists() and out.samefile(conf.path):
        raise BadInput(f"{out} is the file to import; give another --out")
    heading = [_printable(f"From {conf.path.name}, by gemsbok import-oryx."), *notes(conf)]
    text = "".join(f"# {line}".rstrip() + "\n" for line in heading) + "\n" + tomlkit.dumps(settings)
    try:
        with out.open("w" if force else "x", encoding="utf-8") as file:
            if "keys" in settings and out.is_file():
                os.fchmod(file.fileno(), 0o600)  # a Digest client needs no more than the hash
            file.write(text)
    except FileExistsError:
        raise BadInput(f"{out} exists; give --force to replace it, or another --out") from None
    except OSError as error:
        raise BadInput(f"cannot write {out}: {error.strerror}") from error


def _full(key: str) -> str:
    return key if key.startswith("include ") else f"oryx.{key}"


def _printable(line: str) -> str:
    """So that nothing from the file can end a comment, or steer a terminal."""
    return "".join(each if each.isprintable() else "?" for each in line)
