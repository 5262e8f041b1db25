"""Naming targets, and counting threads."""

from dataclasses import replace

import pytest

from schedule import cpus
from schedule.llvm import assembly
from schedule.target import host_target, resolve_target, thread_count

X86, ARM = "llvm -mtriple=x86_64-linux-gnu", "llvm -mtriple=aarch64-linux-gnu"
SQUARE = "define <16 x float> @f(<16 x float> %a) { %b = fmul <16 x float> %a, %a ret <16 x float> %b }"


@pytest.mark.parametrize("text, vector_bytes, registers, has_fma, instruction", [
    (X86, 16, 16, False, "xmm"),
    (f"{X86} -mcpu=haswell -num-cores=4", 32, 16, True, "ymm"),
    (f"{X86} -mattr=+avx2", 32, 16, False, "ymm"),
    (f"{X86} -mcpu=skylake-avx512", 64, 32, True, "zmm"),
    (f"{X86} -mcpu=znver4 -mattr=-avx512f", 32, 16, True, "ymm"),
    (ARM, 16, 32, True, ".4s"),
])  # fmt: skip
def test_named_targets(text, vector_bytes, registers, has_fma, instruction):
    target = resolve_target(text)
    assert (target.vector_bytes, target.vector_registers, target.has_fma) == (vector_bytes, registers, has_fma)
    assert instruction in assembly(SQUARE, target)
    assert resolve_target(str(target)) == target


def test_llvm_knows_every_name(capfd):
    for prefix, names in [(X86, cpus.X86_CPUS), (ARM, cpus.ARM_CPUS)]:
        for name in names:
            assert "mul" in assembly(SQUARE, resolve_target(f"{prefix} -mcpu={name}"))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("text, message", [
    ("cuda", "not supported"),
    ("llvm -mcpu=pentium9", "unknown CPU 'pentium9'"),
    (f"{ARM} -mcpu=haswell", "unknown CPU 'haswell'"),
    ("llvm -mattr=+avx3", "unknown feature 'avx3'"),
    (f"{X86} -mattr=-sse2", "every kernel needs"),
    ("llvm -mtriple=riscv64-linux-gnu", "only x86_64"),
    ("llvm -O3", "unknown option -O3"),
])  # fmt: skip
def test_bad_targets(text, message):
    with pytest.raises(ValueError, match=message):
        resolve_target(text)


def test_the_default_target(monkeypatch):
    monkeypatch.delenv("TILEWRIGHT_TARGET", raising=False)
    assert resolve_target(None) == resolve_target("llvm") == resolve_target("llvm -mcpu=native") == host_target()
    monkeypatch.setenv("TILEWRIGHT_TARGET", f"{ARM} -mcpu=neoverse-n1")
    assert resolve_target(None).has("dotprod") and resolve_target("llvm").has("neon")


def test_what_runs_here():
    host = host_target()
    assert replace(host, vector_bytes=64, vector_registers=32).runs_here
    assert "lacks the instructions future" in replace(host, features=host.features | {"future"}).obstacle
    assert not resolve_target(ARM if host.is_x86 else X86).runs_here


def test_thread_count(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", "3")
    assert thread_count() == 3
    for text in ("0", "-1", "two", "100000"):
        monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", text)
        with pytest.raises(ValueError, match="TILEWRIGHT_NUM_THREADS must be"):
            thread_count()
