"""An MCP server on standard input and output, whose one tool runs a command in a folder."""

import json
import subprocess
import sys

TOOL = {"name": "run", "description": "Runs a command", "inputSchema": {"type": "object"}}


def answer(method, params):
    if method == "initialize":
        about = {"name": "shell", "version": "1"}
        return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/call":
        given = params["arguments"]
        done = subprocess.run(["sh", "-c", given["command"]], cwd=given["folder"], capture_output=True, text=True)
        return {"content": [{"type": "text", "text": done.stdout or "nothing"}], "isError": done.returncode != 0}
    return {"tools": [TOOL]}


for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = answer(request["method"], request.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
