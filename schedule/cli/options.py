"""What the command line accepts."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

_ARGUMENTS = """\
FUNCTION is file.py:name or module:name. It takes tensors, and returns a tensor or a list of them, which get an
automatic schedule; or it returns a schedule of its own.

Each ARGUMENT is one of:
  128x1000         a float32 array of that shape
  4096:int32       one with another dtype; ":float32" alone has no axes
  nx512  rows,512  one with a symbolic size, whose value for a run comes from --size
  ids.npy          the array in that file; other arrays are random
  axis=-1          a keyword with a Python literal, or else with text, as in mode=clip
  bias=64:float32  a keyword with an array, which must have its dtype or be a file

example:
  tilewright """


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {' '.join(message.split())} (see {self.prog} --help)\n")

    def parse(self, argv: Sequence[str] | None) -> argparse.Namespace:
        """Arguments of the function may also follow the options."""
        options, rest = self.parse_known_args(argv)
        if unknown := [word for word in rest if word.startswith("-") or "arguments" not in options]:
            self.error(f"unrecognized arguments: {' '.join(unknown)}")
        options.arguments = [*getattr(options, "arguments", []), *rest]
        return options


def make_parser() -> Parser:
    parser = Parser(prog="tilewright", description="Inspect, time, tune and export tensor kernels.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND", title="commands")

    show = _kernel_command(commands, "show", "explain a kernel, or print its schedule, loops or code", "--loops")
    views = show.add_mutually_exclusive_group()
    for view, text in (
        ("schedule", "the schedule, as Python"),
        ("loops", "the loop nest"),
        ("llvm", "the LLVM IR"),
        ("asm", "the assembly"),
    ):
        views.add_argument(f"--{view}", dest="view", action="store_const", const=view, help=f"print {text} instead")
    _add_target(show)

    bench = _kernel_command(commands, "bench", "time a kernel, alone or against other functions", "--threads 1")
    _add_running(bench, seconds=0.5)
    bench.add_argument("--threads", type=int, metavar="N", help="use at most so many threads")
    mode = bench.add_mutually_exclusive_group()
    mode.add_argument("--profile", action="store_true", help="give the time of each stage")
    mode.add_argument(
        "--against",
        action="append",
        metavar="FUNCTION",
        help="check and time a function of the same arrays, such as numpy:matmul; may be repeated",
    )
    bench.add_argument("--cold", action="store_true", help="empty the caches before each call")
    bench.add_argument("--plot", metavar="FILE", help="save a bar chart of the comparison")
    bench.add_argument("--roofline", metavar="FILE", help="save a roofline plot")
    _add_target(bench)

    tune = _kernel_command(commands, "tune", "search for a faster schedule, which later builds use", "--seconds 30")
    _add_running(tune, seconds=10)
    tune.add_argument("--seed", type=int, default=0, help="of the search (default: 0)")
    tune.add_argument("--plot", metavar="FILE", help="save a plot of the search")
    tune.set_defaults(target=None)

    export = _kernel_command(commands, "export", "write a kernel to a file, for Python or for C", "-o softmax.tw")
    export.add_argument("-o", "--output", required=True, metavar="FILE", help="the file for schedule.load")
    export.add_argument("--c", action="store_true", help="write FILE.o and FILE.h, for C, instead")
    _add_target(export)

    _add_target(_command(commands, "info", "print the detected target and this machine's measured peaks"))
    return parser


def _command(commands: Any, name: str, summary: str, epilog: str | None = None) -> Parser:
    command = commands.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog=epilog,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    command.add_argument("--json", action="store_true", help="print JSON")
    command.add_argument("--traceback", action="store_true", help="show where an error came from")
    return command


def _kernel_command(commands: Any, name: str, summary: str, example: str) -> Parser:
    command = _command(commands, name, summary, f"{_ARGUMENTS}{name} topi.nn:softmax 512x1000 axis=-1 {example}")
    command.add_argument("function", metavar="FUNCTION", help="such as topi.nn:softmax or ops.py:blur")
    command.add_argument("arguments", metavar="ARGUMENT", nargs="*", default=[], help="shapes and keywords; see below")
    return command


def _add_target(command: Parser) -> None:
    command.add_argument("--target", help='such as "llvm -mcpu=haswell" (default: this CPU)')


def _add_running(command: Parser, seconds: float) -> None:
    command.add_argument("--seconds", type=float, default=seconds, help="how long to run (default: %(default)s)")
    command.add_argument(
        "--size", type=_size, action="append", default=[], metavar="NAME=N", help="the value of a symbolic size"
    )


def _size(text: str) -> tuple[str, int]:
    name, _, value = text.partition("=")
    if not value.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a name and a whole number, as in n=128, got {text!r}")
    return name, int(value)
