"""Each example checks its own results, so running it is the test."""

import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.mark.parametrize(
    "command",
    ["matmul_step_by_step.py 100", "fused_blur.py", "csr_times_vector.py", "histogram.py", "recurrent_cell.py"],
)
def test_example(command, monkeypatch, capsys):
    name, *arguments = command.split()
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    assert capsys.readouterr().out
