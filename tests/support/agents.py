"""What the agent's tests share."""

from contextlib import asynccontextmanager

from attractor.agent import Session, SessionConfig
from attractor.config import user_config_path
from attractor.llm import Client

ONE_STAGE = 'work [prompt="Do the job"]; start -> work -> done'


@asynccontextmanager
async def agent(folder, tools=(), **config):
    """A session on the providers that the environment names."""
    async with Client.from_env() as client, Session(client, folder, SessionConfig(**config), tools=tools) as session:
        yield session


def heard(session, kind=object):
    """A list that fills with the session's events of that class."""
    events = []
    session.listeners.append(lambda event: isinstance(event, kind) and events.append(event))
    return events


def configure(text):
    user_config_path().parent.mkdir(parents=True, exist_ok=True)
    user_config_path().write_text(text)
