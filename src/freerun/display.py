"""Pieces of HTML for a notebook. They take the notebook's own style, and users' text in them stays text."""

from collections.abc import Iterable, Sequence
from html import escape

_MOST_ROWS = 40


def block(*parts: str) -> str:
    """The classes keep Jupyter from reading a dollar sign in a name as mathematics."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def heading(text: str) -> str:
    return f"<p><b>{escape(text)}</b></p>"


def lines(texts: Iterable[str]) -> str:
    return f"<p>{'<br>'.join(map(escape, texts))}</p>".replace("<p></p>", "")


def table(header: Sequence[str], rows: Sequence[Sequence[str]], words: Sequence[int] = (0,)) -> str:
    """The columns in `words` are aligned left, and the others, which hold numbers, right."""

    def row(cells: Sequence[str], tag: str) -> str:
        sides = ("left" if column in words else "right" for column in range(len(cells)))
        html = (f'<{tag} style="text-align: {s}">{escape(cell)}</{tag}>' for cell, s in zip(cells, sides, strict=True))
        return f"<tr>{''.join(html)}</tr>"

    if not rows:
        return ""
    body = "".join(row(cells, "td") for cells in rows[:_MOST_ROWS])
    more = [f"and {len(rows) - _MOST_ROWS:,} more"] if len(rows) > _MOST_ROWS else []
    return f"<table><thead>{row(header, 'th')}</thead><tbody>{body}</tbody></table>{lines(more)}"
