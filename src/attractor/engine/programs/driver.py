"""An agent program as a backend."""

import tempfile
import uuid
from pathlib import Path

import msgspec
from msgspec import Struct

from attractor.agent.truncation import shorten
from attractor.engine.backend import Reply, Task, model_of
from attractor.engine.budget import Meter
from attractor.engine.programs.account import Account, Session
from attractor.engine.programs.base import TURN_LIMIT, Began, Ended, Event, Order, Program, Returned, Said, Spent
from attractor.engine.programs.minutes import Minutes, last_session
from attractor.engine.run import Pause, StageFailure
from attractor.llm.messages import Json, Role, ToolCall
from attractor.llm.transcript import UserInput
from attractor.wording import money

_CARRY_ON = (
    "You were stopped before you had finished. A tool call with no result may have done all, some or none of its "
    "work, so look before you repeat it. Carry on with the task, and end as it asks."
)
_HOW_TO_FAIL = "If you cannot do the task, say why, and end your reply with the line `OUTCOME: fail`."
_SIGN_OFF = "OUTCOME: success"
_RETOLD_CHARACTERS = 60_000
_STDERR_BYTES = 20_000


class _Progress(Struct):
    """What a visit must still know after a crash."""

    session: Session | None = None
    prompt: int = 0
    """Which of the visit's prompts the next two are about."""
    turns: int = 0
    reply: Reply | None = None
    blocked: list[str] = []
    """The tools that were denied, and not worked around."""


class ProgramBackend(Struct, frozen=True):
    program: type[Program]
    has_tools: bool = False

    async def __call__(self, task: Task) -> Reply:
        step, name = task.step, self.program.name
        progress = msgspec.convert(step.visit.notes.get("program", {}), _Progress)
        if progress.prompt != len(step.visit.prompts):
            progress.prompt, progress.turns, progress.reply = len(step.visit.prompts), 0, None
        if progress.session is None or progress.session.program != name:
            earlier = last_session(task.conversation.transcript)
            progress.session = earlier if earlier and earlier.program == name else None
        by = (
            "one model call" if self.program.meters_calls else "a whole stage, as it tells what it used only at the end"
        )
        step.run.warn(f"`{name}` calls the model itself, and can overshoot a budget by {by}")
        meter = Meter(step)
        # A running program cannot be steered, so it is started again to hear what came in the meantime.
        while progress.reply is None or (task.conversation.transcript.steering and not progress.reply.unfinished):
            progress.reply = None
            if 0 < step.stage.max_turns <= progress.turns:
                return Reply("", TURN_LIMIT)
            await step.before_effect()
            await _Start(self.program, task, progress, await meter.share()).run()
        text, unfinished = progress.reply.text, progress.reply.unfinished
        if progress.blocked:
            unfinished = unfinished or f"`{name}` was denied permission to use {', '.join(progress.blocked)}"
        if stage := meter.overspent():
            cap = money(stage.max_budget_usd or 0)
            unfinished = unfinished or f"it went over the max_budget_usd of `{stage.id}`, {cap}"
        if _needs_no_answer(task):
            body, _, last_line = text.rpartition("\n")
            signed = last_line.strip("`*. ") == _SIGN_OFF
            if not text or (self.program.hides_cut_offs and not signed):
                task.report(None)  # It may have refused, so now a verdict is owed.
            elif self.program.hides_cut_offs and not task.tried_to_report:
                text = body.rstrip()
        return Reply(text, unfinished)


def _needs_no_answer(task: Task) -> bool:
    """Whether the stage would pass on any reply at all."""
    step = task.step
    return not task.answers.needs_verdict and step.stage.schema is None and len(step.visit.prompts) == 1


class _Start:
    """One start of the program. It leaves a reply in `progress`, unless the program is to be started again."""

    def __init__(self, kind: type[Program], task: Task, progress: _Progress, share: float) -> None:
        self.kind, self.task, self.step, self.progress = kind, task, task.step, progress
        self.resumes = progress.session is not None
        self.session = progress.session = progress.session or Session(kind.name, str(uuid.uuid4()))
        asked, _ = model_of(self.step.stage, self.step.run.state.settings)
        self.model = kind.model_for(self.step.expand(asked), self.step.stage)
        self.account = Account(self.step, kind, self.session, self.model, share)
        self.minutes = Minutes(task, self.account)
        self.ended: Ended | None = None
        self.has_begun = self.has_worked = False
        self._line, self._stderr = bytearray(), b""
        self._saved: object = None

    async def run(self) -> None:
        workspace, name = self.step.workspace, self.kind.name
        passed = [*self.step.stage.pass_env, *self.kind.own_variables()]
        environment = workspace.secrets.environment(passed)
        hidden = sorted(environment.keys() - workspace.secrets.environment(self.step.stage.pass_env).keys())
        self.account.reserve()
        code = None
        try:
            with tempfile.TemporaryDirectory(prefix="attractor-") as private:
                program = self.kind(self._order(hidden, Path(private)))
                argv, prompt = [name, *program.arguments()], self._prompt(program.order)
                self._save()
                await self.step.before_effect()
                workspace.uses += 1
                code = await workspace.processes.run(
                    argv,
                    cwd=workspace.cwd,
                    env=environment | program.variables(),
                    timeout=None,
                    stdout=lambda data: self._read(program, data),
                    stderr=self._read_stderr,
                    stdin=prompt.encode(),
                )
        except OSError as error:
            raise StageFailure(f"`{name}` could not be started: {error.strerror}") from error
        finally:
            self.account.close(None, self.has_begun)
            self.minutes.catch_up(finally_=True)
            self._save()
        self._judge(code)

    def _judge(self, code: int | None) -> None:
        step, name, ended = self.step, self.kind.name, self.ended
        if self.progress.reply or (ended and ended.out_of_money):
            return
        redact, stderr = step.workspace.secrets.redact, self._stderr.decode(errors="replace")
        if self.resumes and not self.has_worked and self.kind.lost_session in stderr:
            self.progress.session = None
            return
        problem = redact(ended.fault) if ended else f"it exited with code {code}: {redact(stderr).strip()[-600:]}"
        advice = f"If its login has expired, run `{name}` to log in; if a usage limit was reached, wait for it to lift"
        raise step.run.halt(Pause(f"`{step.stage.id}` could not get an answer from `{name}`: {problem}\n{advice}"))

    def _order(self, hidden: list[str], private: Path) -> Order:
        step, stage = self.step, self.step.stage
        goal = step.lane.inputs.get("graph.goal", "")
        instructions = [goal and f"This task is one step toward a goal: {goal}", step.expand(stage.system_prompt)]
        if _needs_no_answer(self.task):
            instructions.append(_HOW_TO_FAIL + f" Otherwise, with the line `{_SIGN_OFF}`." * self.kind.hides_cut_offs)
        step.folder.parent.mkdir(parents=True, exist_ok=True)
        return Order(
            stage=stage,
            settings=step.run.state.settings,
            model=self.model,
            instructions="\n\n".join(filter(None, instructions)),
            session=self.session.id,
            resumes=self.resumes,
            budget_usd=self.account.left,
            turns=stage.max_turns and stage.max_turns - self.progress.turns,
            hidden=hidden,
            scratch=step.folder.parent,
            private=private,
        )

    def _prompt(self, order: Order) -> str:
        conversation = self.task.conversation
        transcript = conversation.transcript
        for text in list(transcript.steering):
            conversation.record(UserInput(text, "steering"))
        last_reply = max((at for at, each in enumerate(transcript.messages) if each.role == Role.ASSISTANT), default=-1)
        earlier, unanswered = transcript.messages[: last_reply + 1], transcript.messages[last_reply + 1 :]
        parts = [] if self.kind.takes_instructions else [order.instructions]
        if earlier and not self.resumes:  # Another backend had this conversation, or the program has lost it.
            told = "\n\n".join(f"{message.role}: {message.text}" for message in earlier if message.text)
            parts.append(f"## The conversation so far\n{shorten(told, _RETOLD_CHARACTERS)}\n\n## Now")
            if transcript.turns:
                parts.append(self.task.prompt)
        if transcript.turns:
            parts.append(_CARRY_ON)
        parts += [message.text for message in unanswered if message.role == Role.USER]
        prompt = "\n\n".join(filter(None, parts))
        return f"Task: {prompt}" if prompt.lstrip().startswith("/") else prompt  # Or it is one of its own commands.

    def _read_stderr(self, data: bytes) -> None:
        self._stderr = (self._stderr + data)[-_STDERR_BYTES:]

    def _read(self, program: Program, data: bytes) -> None:
        self._line += data
        if b"\n" not in data:
            return
        *lines, self._line = self._line.split(b"\n")
        run = self.step.run
        recorded = run.state.length
        for line in lines:
            try:
                events = list(program.read(msgspec.json.decode(line, type=Json)))
            except msgspec.DecodeError:
                continue  # Programs print notices among their events.
            except (KeyError, TypeError, AttributeError):
                run.warn(f"`{program.name}` wrote events that Attractor cannot read; its version may be too old or new")
                continue
            for event in events:
                self._take(event)
        self.minutes.catch_up()
        self._save()
        if run.state.length > recorded:
            run.journal.commit()

    def _take(self, event: Event) -> None:
        self.has_worked |= not isinstance(event, Began | Ended)
        match event:
            case Began():
                self.has_begun, self.session.id = True, event.session
                self.account.model = event.model or self.account.model
            case Said():
                self.minutes.say(event.text)
            case ToolCall():
                self.minutes.call(event)
            case Returned():
                self.minutes.answer(event)
                self._mind_denials(event)
            case Spent():
                self.progress.turns += 1
                self.account.spend(event)
            case Ended():
                self.ended = event
                self.account.close(event, self.has_worked)
                if not (event.fault or event.out_of_money):
                    unfinished = self.step.workspace.secrets.redact(event.unfinished)
                    self.progress.reply = Reply(self.minutes.conclude(event.text), unfinished)

    def _mind_denials(self, returned: Returned) -> None:
        """A denied edit stands. Another denial is lifted by a later call that works, and then a verdict is owed."""
        progress, tool = self.progress, self.minutes.tools.get(returned.call, "a tool")
        if returned.denied:
            progress.blocked = sorted({*progress.blocked, tool})
            self.task.report(None)
        elif not returned.is_error:
            progress.blocked = [each for each in progress.blocked if each in self.kind.editing_tools]

    def _save(self) -> None:
        if (now := msgspec.to_builtins(self.progress)) != self._saved:
            self._saved = now
            self.step.note("program", now)
