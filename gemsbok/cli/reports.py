"""An evaluation's report, as text and as a picture."""

from html import escape

from gemsbok.cli.words import chosen
from gemsbok.evaluation import Measures, Report

_BAR = 30  # characters
_COLOURS = ("#0072b2", "#e69f00", "#777777")
_LEFT, _TOP, _WIDTH, _HEIGHT = 60, 50, 620, 280


def described(report: Report) -> str:
    lines = [
        f"Trained on {report.trained_on:,} events, and replayed the next {report.replayed:,} "
        f"in {report.asks:,} asks, each for {report.how_many} of {report.items:,} items."
    ]
    if report.choices:
        lines.append(f"It chose {chosen(report.choices)}.")
    parts = {
        f"/recommend, {users} users": {name: own[users] for name, own in report.recommend.items()}
        for users in ("all", "returning", "new")
    } | {"/related": report.related}
    highest = max(each.hit_rate or 0 for part in parts.values() for each in part.values()) or 1
    for title, part in parts.items():
        if events := next(iter(part.values())).events:
            lines += ["", f"{title}: {events:,} events", f"{'':16}hit rate    NDCG  coverage"]
            lines += [_row(name, each, highest) for name, each in part.items()]
    return "\n".join(lines)


def _row(name: str, found: Measures, highest: float) -> str:
    figures = f"{found.hit_rate:8.4f}{found.ndcg:8.4f}{found.coverage:10.1%}"
    return f"  {name:14}{figures}  {'#' * round(_BAR * (found.hit_rate or 0) / highest)}".rstrip()


def drawn(report: Report) -> str:
    """SVG: a line for each method."""
    highest = 1.05 * max(max(rates) for rates in report.course.values()) or 1

    def y(rate: float) -> float:
        return round(_TOP + _HEIGHT * (1 - rate / highest), 1)

    def text(x: float, y: float, words: str, more: str = "") -> str:
        return f'<text x="{x}" y="{y}" {more}>{escape(words)}</text>'

    parts = [
        '<rect width="100%" height="100%" fill="white"/>',
        text(_LEFT, 25, f"Hit rate at {report.how_many} along the replay", 'font-size="16"'),
        text(_LEFT, y(0) + 20, "the build"),
        text(_LEFT + _WIDTH, y(0) + 20, f"{report.replayed:,} events later", 'text-anchor="end"'),
    ]
    for rate in (highest * step / 4 for step in range(5)):
        parts.append(f'<path d="M{_LEFT} {y(rate)}h{_WIDTH}" stroke="#ddd"/>')
        parts.append(text(_LEFT - 8, y(rate) + 4, f"{rate:.3f}", 'text-anchor="end"'))
    for at, (name, rates) in enumerate(report.course.items()):
        colour, step = _COLOURS[at % len(_COLOURS)], _WIDTH / len(rates)
        points = " ".join(f"{_LEFT + step * (n + 0.5):.1f},{y(r)}" for n, r in enumerate(rates))
        parts.append(
            f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>'
        )
        parts.append(text(_LEFT + _WIDTH + 12, _TOP + 4 + 20 * at, name, f'fill="{colour}"'))
    size = f'viewBox="0 0 {_LEFT + _WIDTH + 120} {_TOP + _HEIGHT + 40}"'
    start = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    return "\n".join([start, *parts, "</svg>\n"])
