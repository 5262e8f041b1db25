"""Results as text for a terminal, HTML for a notebook, and JSON."""

import html
import json
import os
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

Destination = str | os.PathLike[str]
_WIDTH = 100


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    alignment: str  # "<" or ">" for each column

    @property
    def lines(self) -> Sequence[Sequence[str]]:
        return [self.header, *self.rows] if self.header else self.rows

    def text(self) -> str:
        lines = [list(map(printable, line)) for line in self.lines]
        formats = [f"{side}{max(map(len, column))}" for side, column in zip(self.alignment, zip(*lines))]
        return "\n".join(f"  {'  '.join(map(format, line, formats))}".rstrip() for line in lines)

    def html(self) -> str:
        sides = ["left" if side == "<" else "right" for side in self.alignment]
        rows = []
        for line in self.lines:
            tag = "th" if line is self.header else "td"
            cells = [f'<{tag} style="text-align:{side}">{html.escape(text)}</{tag}>' for side, text in zip(sides, line)]
            rows.append(f"<tr>{''.join(cells)}</tr>")
        return f"<table>{''.join(rows)}</table>"


class Bullets(NamedTuple):
    items: Sequence[str]

    def text(self) -> str:
        wrapper = textwrap.TextWrapper(_WIDTH, "  - ", "    ", break_long_words=False, break_on_hyphens=False)
        return "\n".join(wrapper.fill(printable(item)) for item in self.items)

    def html(self) -> str:
        return f"<ul>{''.join(f'<li>{html.escape(item)}</li>' for item in self.items)}</ul>"


Part = str | Table | Bullets


class Result(ABC):
    """Something measured or explained. Printing it, or leaving it as the last line of a cell, shows it."""

    @abstractmethod
    def parts(self) -> list[Part]:
        """The paragraphs and tables to show."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """The result as plain data."""

    def to_json(self, path: Destination | None = None) -> str:
        """The result as JSON, which is also written to `path` if there is one."""
        text = json.dumps(self.to_dict(), indent=2, allow_nan=False)
        if path is not None:
            Path(path).write_text(text + "\n")
        return text

    def __repr__(self) -> str:
        return "\n".join(printable(part) if isinstance(part, str) else part.text() for part in self.parts())

    def _repr_html_(self) -> str:
        return "".join(f"<p>{html.escape(part)}</p>" if isinstance(part, str) else part.html() for part in self.parts())


def printable(text: str) -> str:
    """`text` with escapes for what would break a line or drive a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def number_text(value: float) -> str:
    """Three significant digits, with no exponent."""
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}" if value >= 0.001 else "0"


def share_text(share: float) -> str:
    return f"{share:.1%}" if share < 0.1 else f"{share:.0%}"


def time_text(seconds: float) -> str:
    return _scaled(seconds * 1e9, 1000, ("ns", "µs", "ms", "s"))


def bytes_text(count: int) -> str:
    return f"{count} B" if count < 1024 else _scaled(count / 1024, 1024, ("KiB", "MiB", "GiB", "TiB"))


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _scaled(value: float, step: int, units: Sequence[str]) -> str:
    if round(value) < step or len(units) == 1:
        return f"{number_text(value)} {units[0]}"
    return _scaled(value / step, step, units[1:])
