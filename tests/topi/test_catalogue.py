"""The list of operators: TVM's signatures, and the reference page."""

import importlib
from pathlib import Path

from docs import generate_operators


def test_operators_have_the_signatures_of_tvm():
    """Each line of signatures.txt is a package, names and their signature. Ours may add arguments at the end."""
    for line in Path(__file__).with_name("signatures.txt").read_text().splitlines():
        heading, parameters = line.removesuffix(")").split(" (", 1)
        package, names = heading.split(": ")
        for name in names.split():
            actual = generate_operators.signature(getattr(importlib.import_module(package), name))
            assert actual.startswith((f"({parameters})", f"({parameters}, ")), f"{package}.{name}{actual}"


def test_the_reference_page_is_current():
    written = generate_operators.PAGE.read_text(encoding="utf-8")
    assert written == generate_operators.page(), "run python docs/generate_operators.py"


def test_the_reference_page_has_every_operator():
    page = generate_operators.page()
    for package in generate_operators.PACKAGES:
        for name in package.__all__:
            assert not callable(getattr(package, name)) or f"`{package.__name__}.{name}(" in page
