"""Progress on stderr: a line for each event and, on a terminal, a live view of what is going on now."""

import asyncio
import contextlib
import sys
import time
from collections.abc import Generator
from typing import TYPE_CHECKING

from attractor.cli.narration import Activity, Line, Narrator
from attractor.cli.output import inert, one_line, say
from attractor.engine.run import Run
from attractor.journal.records import Record, RunStarted, RunStopped, StageStarted
from attractor.wording import money, span

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

_MOST_LANES = 10
_GATHER_SECONDS = 0.03
"""The live view is drawn again below whatever is printed, which costs more than a step. So lines go out together."""


class Progress:
    def __init__(self, run: Run, verbose: bool) -> None:
        self.state = run.state
        self.load = run.services.sources.load
        self.narrator = Narrator(verbose)
        self.live: Live | None = None
        self.backlog: list[Line] | None = None
        self.gathered: list[Line] = []
        self.resumed = self.state.steps > 0
        for lane in self.state.lanes.values():
            if lane.visit and lane.visit.outcome is None:
                self.narrator.lanes[lane.id] = Activity(lane.visit.start)
        run.journal.listeners.append(self.hear)

    def hear(self, record: Record) -> None:
        # The run matters more than its progress: a closed terminal must not stop it.
        with contextlib.suppress(OSError):
            if isinstance(record, RunStarted):
                created, at = self.state.created, self.state.main.visit
                place = f", resumed at {at.name}" if self.resumed and at else ""
                scripted = " with a scripted model" * bool(record.settings.script)
                self.write(f"{created.name}: run {created.id}{scripted}{place}", None)
                self.start()
            for text, colour in self.narrator.lines(record):
                self.write(text, colour)
            if isinstance(record, RunStopped):
                self.stop()

    def write(self, text: str, colour: str | None) -> None:
        if self.backlog is not None:
            self.backlog.append((text, colour))
        elif self.live:
            if not self.gathered:
                asyncio.get_running_loop().call_later(_GATHER_SECONDS, self.print_gathered)
            self.gathered.append((text, colour))
        else:
            say(text, colour, err=True)

    def print_gathered(self) -> None:
        from rich.segment import Segment, Segments

        lines, self.gathered = self.gathered, []
        if self.live and lines:
            style = self.live.console.get_style
            with contextlib.suppress(OSError):
                segments = [Segment(f"{inert(text)}\n", style(colour or "none")) for text, colour in lines]
                self.live.console.print(Segments(segments), crop=False)

    @contextlib.contextmanager
    def held(self) -> Generator[None]:
        """Keep off the terminal while a person is being asked."""
        self.stop()
        self.backlog = []
        try:
            yield
        finally:
            lines, self.backlog = self.backlog, None
            for line in lines:
                self.write(*line)
            self.start()

    def start(self) -> None:
        if sys.stderr.isatty() and self.live is None:
            from rich.console import Console
            from rich.live import Live

            self.live = Live(
                console=Console(stderr=True), get_renderable=self.view, transient=True, redirect_stdout=False
            )
            self.live.start()

    def stop(self) -> None:
        if self.live:
            self.print_gathered()
            self.live.stop()
            self.live = None

    def command(self, start: StageStarted) -> str:
        """What a tool stage runs, as the pipeline has it."""
        lane = self.state.lanes.get(start.lane)
        stage = self.load(lane.opened.source).stages.get(start.stage) if lane and start.kind == "tool" else None
        return one_line(stage.tool_command or "") if stage else ""

    def view(self) -> "RenderableType":
        from rich.text import Text

        state, now = self.state, time.time()
        spinner = "⠋⠙⠹⠸⠼⠴⠦⠧"[int(now * 4) % 8]
        active = list(self.narrator.lanes.values())
        view = Text(no_wrap=True, overflow="ellipsis")
        for activity in active[:_MOST_LANES]:
            view.append(f"{spinner} {inert(activity.start.stage)}", "bold cyan")
            doing = activity.doing or self.command(activity.start)
            view.append(f"  {span(now - activity.start.at)}  {inert(doing)}\n")
        more = f" · {len(active) - _MOST_LANES} more lanes" * (len(active) > _MOST_LANES)
        spend = f"{money(state.cost_usd)} of {money(state.settings.max_budget_usd)}"
        return view.append(f"  {span(state.clock(now))} · step {state.steps} · {spend}{more}", "dim")
