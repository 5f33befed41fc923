"""An agent that has nothing but the official MCP client."""

import json
from contextlib import asynccontextmanager

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.support.server import bearer


class Agent:
    """Calls tools on one repository."""

    def __init__(self, client, repository):
        self.client = client
        self.repository = repository

    async def call(self, tool, **arguments):
        """Call a tool that must succeed, and return its answer."""
        return await self._call(tool, arguments, is_error=False)

    async def fails(self, tool, **arguments):
        """Call a tool that must fail and say what to do next, and return its answer."""
        answer = await self._call(tool, arguments, is_error=True)
        assert answer["next"]
        return answer

    async def pages(self, tool, **arguments):
        """Return the answers for all pages."""
        answers = [await self.call(tool, **arguments)]
        while token := answers[-1].get("next_page_token"):
            answers.append(await self.call(tool, **arguments, page_token=token))
        return answers

    async def edit(self, branch, *changes, **arguments):
        """Commit changes, which must succeed."""
        return await self.call("edit", branch=branch, message="Edit", changes=list(changes), **arguments)

    async def refusal(self, branch, *changes, **arguments):
        """Commit changes that must be refused, and return the error's text."""
        answer = await self.fails("edit", branch=branch, message="Edit", changes=list(changes), **arguments)
        return answer["error"]

    async def _call(self, tool, arguments, is_error):
        if tool != "list_repositories":
            arguments = {"repository": self.repository, **arguments}
        result = await self.client.call_tool(tool, arguments)
        [content] = result.content
        assert result.is_error == is_error, content.text
        assert json.loads(content.text) == result.structured_content
        assert len(content.text.encode()) < 48 * 1024
        return result.structured_content


@asynccontextmanager
async def connect(server, repository, token=None, mode="auto"):
    """Provide an `Agent` that is connected to a server, by default as the admin."""
    async with httpx2.AsyncClient(
        headers=bearer(token or server.token), timeout=120, trust_env=False
    ) as http:
        transport = streamable_http_client(f"{server.base}/mcp", http_client=http)
        async with Client(transport, mode=mode) as client:
            yield Agent(client, repository)


def seed(server, repository, files):
    """Create a repository with these files on main, and return the commit."""
    server.client.create_repository(repository)
    return server.client.commit(repository, "main", "Start", put=files).commit


def replace(path, old, new):
    """Return a change that replaces some text."""
    return {"action": "replace", "path": path, "old": old, "new": new}


def write(path, **fields):
    """Return a change that writes a whole file."""
    return {"action": "write", "path": path, **fields}
