"""Messages, tables and progress bars. Users' text is never read as markup."""

import html
import math
import re
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Any, Self

REDRAW_SECONDS = 1 / 3
LOG_SECONDS = 30


def _printable(text: str) -> str:
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


def say(text: str = "") -> None:
    print(_printable(text), flush=True)


def warn(text: str, kind: str = "Warning") -> None:
    print(f"{kind}: {_printable(text)}", file=sys.stderr, flush=True)


def show_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    columns = (
        Column(name, justify="right" if index else "left", overflow="fold") for index, name in enumerate(headers)
    )
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(_printable(str(cell)) for cell in row))
    Console(markup=False, emoji=False, highlight=False).print(table)


def show_scores(rows: Iterable[tuple[str, int, float, float, float, float]]) -> None:
    percent = ((label, count, *(f"{100 * value:.1f}" for value in values)) for label, count, *values in rows)
    show_table(("Class", "Objects", "AP50", "AP50-95", "Precision", "Recall"), percent)


class ProgressBar:
    """A bar with the time left, on a terminal or in a notebook. Elsewhere it is silent, unless `logged`."""

    def __init__(self, text: str, hidden: bool = False, logged: bool = False) -> None:
        self.text = text
        self.bar: _TerminalBar | _NotebookBar | _LoggedBar | None = None
        if hidden:
            return
        if type(sys.stdout).__module__.startswith("ipykernel"):
            self.bar = _NotebookBar()
        elif sys.stdout.isatty():
            self.bar = _TerminalBar()
        elif logged:
            self.bar = _LoggedBar()

    def update(self, done: float, total: float | None, text: str | None = None) -> None:
        """With no `total` the bar only shows that work goes on."""
        if self.bar:
            self.bar.update(done, total, text or self.text)

    def __enter__(self) -> Self:
        if self.bar:
            self.bar.start(self.text)
        return self

    def __exit__(self, *_: object) -> None:
        if self.bar:
            self.bar.stop()


class _TerminalBar:
    def __init__(self) -> None:
        from rich import progress

        self.progress = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("left"),
            transient=True,
            refresh_per_second=1 / REDRAW_SECONDS,
            redirect_stderr=sys.stderr.isatty(),
        )
        self.task = self.progress.add_task("", total=None)

    def start(self, text: str) -> None:
        self.update(0, None, text)
        self.progress.start()

    def update(self, done: float, total: float | None, text: str) -> None:
        self.progress.update(self.task, completed=done, total=total, description=text)

    def stop(self) -> None:
        self.progress.stop()


class _LoggedBar:
    """A plain line now and then, so that a log or a pipe shows that work goes on."""

    def __init__(self) -> None:
        self.said_at = math.inf

    def start(self, text: str) -> None:
        self.said_at = time.monotonic()

    def update(self, done: float, total: float | None, text: str) -> None:
        if total and time.monotonic() - self.said_at >= LOG_SECONDS:
            say(f"{done / total:.0%} done. {text}")
            self.said_at = time.monotonic()

    def stop(self) -> None:
        pass


class _NotebookBar:
    """HTML's own bar, in an output that is replaced. Rich's needs ipywidgets, which many notebooks lack."""

    def __init__(self) -> None:
        self.output: Any = None
        self.drawn_at = -math.inf

    def start(self, text: str) -> None:
        from IPython.display import display

        self.output = display(self._drawing(0, None, text), raw=True, display_id=True)

    def update(self, done: float, total: float | None, text: str) -> None:
        if self.output and time.monotonic() - self.drawn_at >= REDRAW_SECONDS:
            self.drawn_at = time.monotonic()
            self.output.update(self._drawing(done, total, text), raw=True)

    def stop(self) -> None:
        self.output.update({"text/html": "", "text/plain": ""}, raw=True)

    @staticmethod
    def _drawing(done: float, total: float | None, text: str) -> dict[str, str]:
        value, share = (f' value="{done / total:.3f}"', f" {done / total:.0%}") if total else ("", "")
        text = _printable(text)
        return {"text/html": f"<progress{value}></progress>{share} {html.escape(text)}", "text/plain": text + share}
