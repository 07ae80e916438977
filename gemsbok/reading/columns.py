"""Decides which of a file's columns is the user, the item, the strength, the time and the type."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from gemsbok.errors import BadInput
from gemsbok.reading.jsonlines import JsonLines
from gemsbok.reading.names import NAMES, is_name_of, plain
from gemsbok.reading.numbers import Numbers
from gemsbok.reading.tabular import Tabular

NONE = "none"
_LARGEST_RATING = 100
_LIKE_A_TIME = re.compile(r"\d{9,}(\.\d+)?|(19|20)\d{6}|.*\d+[-/. ]\w+[-/., ]+\d\d.*")


@dataclass
class Columns:
    roles: dict[str, int] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)


def is_header(given: Mapping[str, str], cells: list[str]) -> bool:
    """Whether a row names the item, and the user or the basket."""

    def names(role: str, cell: str) -> bool:
        named = given.get(role, "1")
        return is_name_of(role, cell) or (not named.isdecimal() and plain(named) == plain(cell))

    def has(role: str) -> bool:
        return any(names(role, cell) for cell in cells)

    return has("item") and (has("user") or ("basket" in given and has("basket")))


def choose(table: Tabular, given: Mapping[str, str], decimal: str | None = None) -> Columns:
    """`given` has what the user said for some roles: a name, a number or `none`."""
    columns = Columns()
    needed = ("user", "item") if given.get("basket", NONE).lower() == NONE else ("item",)
    for role, name in given.items():
        if name.lower() != NONE or role in needed:
            at = table.find(name, f"--{role}")
            for other in (other for other, taken in columns.roles.items() if taken == at):
                raise BadInput(f"--{other} and --{role} both name {table.label(at)}")
            columns.roles[role] = at
    open_roles = [role for role in NAMES if role not in given]
    if not isinstance(table, JsonLines):  # elsewhere it would change how a file was read before
        open_roles = [role for role in open_roles if role != "basket"]
    if table.has_header:
        _by_name(table, columns, open_roles, decimal)
    else:
        _by_position(table, columns, open_roles)
    needed = ("item",) if "basket" in columns.roles else needed
    if missing := [role for role in needed if role not in columns.roles]:
        listed = ", ".join(map(repr, table.names[:30]))
        raise BadInput(
            f"cannot tell which column is the {' and which the '.join(missing)}; give "
            f"{' and '.join(f'--{role}' for role in missing)}. Read as {table.description}, it has "
            + (f"the columns {listed}" if table.has_header else f"{len(table.names)} column(s)")
        )
    columns.roles = {role: columns.roles[role] for role in NAMES if role in columns.roles}
    return columns


def _by_name(table: Tabular, columns: Columns, roles: list[str], decimal: str | None) -> None:
    names = list(map(plain, table.names))
    for role in roles:
        for group in NAMES[role]:
            taken = columns.roles.values()
            found = [at for at, name in enumerate(names) if name in group and at not in taken]
            ids = [at for at in found if names[at].endswith("id")]
            if found := ids or found:  # `user_id` rather than `user_name`
                if len(found) > 1:
                    choices = " or ".join(map(table.label, found))
                    raise BadInput(f"the {role} may be {choices}; choose with --{role}")
                columns.roles[role] = found[0]
                break
    at = columns.roles.get("strength")
    if at is not None and "strength" in roles and names[at] in ("weight", "score"):
        raw = _first_cells(table, at)
        most = pc.max(Numbers(table, at, "strength", decimal).read(raw).values).as_py() or 0
        if most > _LARGEST_RATING:
            del columns.roles["strength"]
            columns.remarks.append(
                f"{table.label(at)} reaches {most:,.0f}, like a count, and a few large values "
                f"would swamp the rest; --strength {at + 1} uses it anyway"
            )


def _by_position(table: Tabular, columns: Columns, roles: list[str]) -> None:
    """Oryx's order, as long as what the user said does not contradict it."""
    width, taken = len(table.names), set(columns.roles.values())
    if width > 3 and not any(_first_cells(table, width - 1)[:1000].to_pylist()):
        width -= 1  # every line ends in a separator
    if not 2 <= width <= 4:
        return
    timed = [at for at in range(2, width) if at not in taken and _looks_like_times(table, at)]
    order = {"user": 0, "item": 1, "strength": 2, "time": 3}
    if timed == [2]:
        order |= {"time": 2, "strength": 3}
    for role, at in order.items():
        if role in roles and at < width and at not in taken:
            columns.roles[role] = at
        who = columns.roles.get("user", columns.roles.get("basket"))
        if role == "item" and {who, columns.roles.get("item")} != {0, 1}:
            return


def _first_cells(table: Tabular, column: int) -> pa.Array:
    return next((rows.columns[0] for rows in table.scan(column)), pa.array([], pa.string()))


def _looks_like_times(table: Tabular, column: int) -> bool:
    cells = [cell for cell in _first_cells(table, column)[:100].to_pylist() if cell]
    return sum(bool(_LIKE_A_TIME.fullmatch(cell[:80])) for cell in cells) * 2 > len(cells)
