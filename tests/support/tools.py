"""Calls the agent's tools directly, in a workspace that knows one secret."""

from attractor.agent.tools.base import Toolbox
from attractor.workspace.local import Workspace
from attractor.workspace.secrets import Secrets

SECRET = "dummy-0123456789abcdef"
MARKER = "[REDACTED:MY_TOKEN]"


class Bench:
    def __init__(self, folder):
        self.root = folder.resolve() / "work"
        self.root.mkdir(exist_ok=True)
        self.workspace = Workspace(self.root, scratch=folder / "scratch", secrets=Secrets({"MY_TOKEN": SECRET}))

    def write(self, files):
        for name, content in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def files(self):
        return {str(path.relative_to(self.root)): path.read_bytes() for path in self.root.rglob("*") if path.is_file()}

    async def call(self, tool, **arguments):
        return await tool.call(arguments, Toolbox(self.workspace))
