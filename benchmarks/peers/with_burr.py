"""With its SQLite persister, which saves after each step."""

from burr.core import ApplicationBuilder, State, action, default, expr
from burr.core.persistence import SQLLitePersister


@action(reads=["n"], writes=["n"])
def work(state: State) -> State:
    return state.update(n=state["n"] + 1)


@action(reads=[], writes=[])
def end(state: State) -> State:
    return state


def step(size, journal_mode="DELETE"):
    def do():
        persister = SQLLitePersister.from_values("store.db")
        persister.initialize()
        persister.connection.execute(f"PRAGMA journal_mode = {journal_mode}")
        built = ApplicationBuilder().with_actions(work, end).with_state(n=0).with_entrypoint("work")
        built = built.with_transitions(("work", "work", expr(f"n < {size}")), ("work", "end", default))
        state = built.with_state_persister(persister).build().run(halt_after=["end"])[2]
        persister.cleanup()
        return state["n"]

    return do
