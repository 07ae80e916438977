"""What the PMML 4.4 exports share. Elements are text, since a forest has millions of them."""

import re
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from xml.sax.saxutils import escape, quoteattr

from gemsbok.errors import GemsbokError
from gemsbok.table.features import Features, Input

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_NOT_IN_ARRAYS = re.compile(r'["\\\t\n\r]|  ')


def element(tag: str, /, *children: str, **attributes: object) -> str:
    """`children` are elements. Attributes are escaped, and left out if None."""
    pairs = (f" {k}={quoteattr(_fit(str(v)))}" for k, v in attributes.items() if v is not None)
    start = tag + "".join(pairs)
    return f"<{start}>{''.join(children)}</{tag}>" if children else f"<{start}/>"


def numbers(values: Sequence[float]) -> str:
    return element("Array", " ".join(map(str, values)), n=len(values), type="real")


def is_among(field: str, words: Sequence[str], wanted: bool = True) -> str:
    """A predicate. Words that an `Array` has no sure way to quote are compared one by one."""
    odd = [word for word in words if _NOT_IN_ARRAYS.search(word)]
    one, all_, join = ("equal", "isIn", "or") if wanted else ("notEqual", "isNotIn", "and")
    tests = [element("SimplePredicate", field=field, operator=one, value=word) for word in odd]
    if plain := [f'"{word}"' for word in words if word not in odd]:
        array = element("Array", escape(_fit(" ".join(plain))), n=len(plain), type="string")
        tests.append(element("SimpleSetPredicate", array, field=field, booleanOperator=all_))
    return element("CompoundPredicate", *tests, booleanOperator=join) if tests[1:] else tests[0]


def mining_schema(features: Features, importances: Sequence[float] | None = None) -> str:
    """`importances` has one for each input."""
    fields = [
        element(
            "MiningField", name=each.name, importance=importances[number] if importances else None
        )
        for number, each in enumerate(features.inputs)
    ]
    if features.target:
        fields.append(element("MiningField", name=features.target.name, usageType="target"))
    return element("MiningSchema", *fields)


def document(features: Features, model: Iterable[str], target: Input | None = None) -> bytes:
    """The whole file. `model` is the model's element, in any number of pieces."""
    used = sorted([*features.inputs, *([target] if target else [])], key=lambda c: c.position)
    fields = [_data_field(each, listed=each is target) for each in used]
    head = (
        '<?xml version="1.0" encoding="UTF-8"?>\n'
        '<PMML xmlns="http://www.dmg.org/PMML-4_4" version="4.4">'
        + element("Header", element("Application", name="Gemsbok", version=version("gemsbok")))
        + element("DataDictionary", *fields, numberOfFields=len(fields))
    )
    return b"\n".join([head.encode(), *map(str.encode, model), b"</PMML>\n"])


def _data_field(column: Input, listed: bool) -> str:
    """An input lists no categories, or evaluators would take any other for invalid or missing."""
    if column.categories is None:
        return element("DataField", name=column.name, optype="continuous", dataType="double")
    values = (element("Value", value=category) for category in column.categories if listed)
    return element("DataField", *values, name=column.name, optype="categorical", dataType="string")


def _fit(text: str) -> str:
    if found := _NOT_IN_XML.search(text):
        near = text[max(0, found.start() - 40) : found.end() + 40]
        raise GemsbokError(f"PMML is XML, which cannot hold the control character in {near!r}")
    return text
