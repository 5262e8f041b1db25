"""Object code, mapped into this process."""

import weakref
from collections.abc import Iterable, Mapping
from typing import Any

from schedule.binding import binding


class Library:
    """Its code stays mapped for as long as it lives."""

    def __init__(self, object_code: bytes, exports: Iterable[str], imports: Mapping[str, int]) -> None:
        llvm = binding()
        builder = llvm.JITLibraryBuilder().add_object_img(object_code).add_current_process()
        for name in exports:
            builder.export_symbol(name)
        for name, address in imports.items():
            builder.import_symbol(name, address)
        # A shared engine would keep some memory for every library that it ever held.
        engine = llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
        self._tracker = builder.link(engine, "library")
        weakref.finalize(self, _unlink, self._tracker, engine).atexit = False

    def __getitem__(self, name: str) -> int:
        return self._tracker[name]


def _unlink(tracker: Any, engine: Any) -> None:
    tracker.close()
    engine.close()
