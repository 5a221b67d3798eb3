"""A real MCP server. It speaks over stdio or, given a listening socket's descriptor, over HTTP."""

import asyncio
import os
import socket
import subprocess
import sys
from pathlib import Path

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

NAMES = ["echo", "variable", "header", "fail", "hang", "crash", "picture", "captioned", "data", "linger", "odd.name/x"]
PICTURE = types.ImageContent(data="iVBORw0KGgo=", mime_type="image/png")


async def list_tools(context, params):
    start = int(params.cursor) if params and params.cursor else 0
    schema = {"type": "object", "properties": {"text": {"type": "string"}}}
    tools = [types.Tool(name=name, input_schema=schema) for name in NAMES[start : start + 4]]
    return types.ListToolsResult(tools=tools, next_cursor=str(start + 4) if NAMES[start + 4 :] else None)


async def call_tool(context, params):
    text = (params.arguments or {}).get("text", "")
    match params.name:
        case "variable":
            text = os.environ.get(text, "unset")
        case "header":
            text = context.request.headers[text]
        case "hang":
            await asyncio.Event().wait()
        case "crash":
            os._exit(1)
        case "picture":
            return types.CallToolResult(content=[PICTURE])
        case "captioned":
            return types.CallToolResult(content=[types.TextContent(text=text), PICTURE])
        case "data":
            return types.CallToolResult(content=[], structured_content={"sum": 3})
        case "linger":
            child = subprocess.Popen(["sleep", "100"], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
            Path("pids").write_text(text := f"{os.getpid()} {child.pid}")
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=params.name == "fail")


server = Server("test", on_list_tools=list_tools, on_call_tool=call_tool)


async def serve_stdio():
    print("A banner, which is no message", flush=True)
    print("A line of the server's log", file=sys.stderr)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    if sys.argv[1:]:
        import uvicorn

        config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
    else:
        asyncio.run(serve_stdio())
