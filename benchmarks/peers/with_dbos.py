"""On SQLite. Its launch is not timed."""

from dbos import DBOS

from benchmarks.peers.inputs import chunk, count_right

add = DBOS.step()(chunk)


@DBOS.workflow()
def loop(size):
    return count_right([add(number) for number in range(size)], chunk)


def state(size):
    DBOS.destroy()
    DBOS(config={"name": "loop", "system_database_url": "sqlite:///store.db", "log_level": "ERROR"})
    DBOS.launch()
    return lambda: loop(size)
