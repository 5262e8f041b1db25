"""Writes the lists of operators at the end of docs/pytorch.md: `python docs/generate_pytorch.py`."""

import textwrap
from collections.abc import Iterable
from pathlib import Path

from topi.frontend.torch.table import CONVERTERS

PAGE = Path(__file__).with_name("pytorch.md")
MARK = "<!-- python docs/generate_pytorch.py writes the rest of this page -->\n"


def listing(operators: Iterable) -> str:
    names = sorted({each.name().removeprefix("aten::").partition(".")[0] for each in operators})
    return textwrap.fill(", ".join(f"`{name}`" for name in names), 120)


def page() -> str:
    return f"{PAGE.read_text('utf-8').partition(MARK)[0]}{MARK}\n{listing(CONVERTERS)}\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
