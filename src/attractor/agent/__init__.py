"""A coding agent: a model, tools and a workspace in a loop. It knows nothing of pipelines."""

from typing import TYPE_CHECKING

from attractor import lazy

if TYPE_CHECKING:
    from attractor.agent.config import SessionConfig as SessionConfig
    from attractor.agent.events import Event as Event, FullOutput as FullOutput, Notice as Notice
    from attractor.agent.hooks import Hooks as Hooks
    from attractor.agent.profiles import PROFILES as PROFILES, Profile as Profile
    from attractor.agent.recorder import Recorder as Recorder
    from attractor.agent.session import Result as Result, Session as Session, spawn_subagent as spawn_subagent
    from attractor.workspace.local import CommandResult as CommandResult, Workspace as Workspace

__getattr__ = lazy.exports(
    __name__,
    {
        ".config": "SessionConfig",
        ".events": "Event FullOutput Notice",
        ".hooks": "Hooks",
        ".profiles": "PROFILES Profile",
        ".recorder": "Recorder",
        ".session": "Result Session spawn_subagent",
        "attractor.workspace.local": "CommandResult Workspace",
    },
)
