"""Reads the `; stage N` comments that the code generator leaves in LLVM text wherever the stage changes."""

import re
from collections.abc import Iterator
from typing import NamedTuple

NO_STAGE = -1
_MARK = "; stage "
_DEFINITION = re.compile(r"define [^@]*@([\w.]+)\(")


class Line(NamedTuple):
    text: str
    function: str
    stage: int  # that the line belongs to. A mark belongs to the stage that it ends.

    @property
    def is_mark(self) -> bool:
        return self.text.startswith(_MARK)


def marked_lines(llvm_text: str) -> Iterator[Line]:
    function, stage = "", NO_STAGE
    for text in llvm_text.splitlines():
        if definition := _DEFINITION.match(text):
            function, stage = definition[1], NO_STAGE
        yield (line := Line(text, function, stage))
        if line.is_mark:
            stage = int(text.removeprefix(_MARK))
