"""Run `allot demo` on a terminal, and draw its busiest moment as docs/demo.svg: python scripts/demo_picture.py"""

import io
import os
import pty
import re
import sys
from pathlib import Path

from rich.console import CONSOLE_SVG_FORMAT, Console
from rich.text import Text

PATH = Path(__file__).resolve().parent.parent / "docs/demo.svg"
WIDTH = 104
# Everything that a terminal obeys, except colours.
_CURSOR_MOVES = re.compile(r"\x1b\[[\d?]*[A-Za-ln-z]|\r")


def record() -> str:
    chunks: list[bytes] = []

    def keep(terminal: int) -> bytes:
        chunks.append(os.read(terminal, 65536))
        return chunks[-1]

    os.environ.update(TERM="xterm-256color", COLUMNS=str(WIDTH))
    pty.spawn([sys.executable, "-m", "allotment.cli", "demo"], keep)
    return _CURSOR_MOVES.sub("", b"".join(chunks).decode())


def main() -> None:
    output, _, table = record().partition("NODE ")
    opening, *frames = output.split("jobs: ")
    busiest = max(frames[2:-1], key=lambda frame: frame.count("█"))
    console = Console(file=io.StringIO(), record=True, width=WIDTH)
    console.print(Text.from_ansi(f"$ allot demo\n{opening}jobs: {busiest}\nNODE {table}".rstrip()))
    # The reader's own fixed-width font will do, and then the picture fetches nothing.
    template = re.sub(r"\s*@font-face \{\{.*?\}\}|\s*<!--.*?-->", "", CONSOLE_SVG_FORMAT, flags=re.DOTALL)
    PATH.write_text(console.export_svg(title="allot demo", code_format=template))


if __name__ == "__main__":
    main()
