"""The routes of Git's smart HTTP protocol, as gitprotocol-http(5) gives them.

    GET  /NAME/info/refs?service=git-receive-pack    GitService.advertise_push
    POST /NAME/git-receive-pack                      GitService.push
    GET  /NAME/info/refs?service=git-upload-pack     GitService.advertise_fetch
    POST /NAME/git-upload-pack                       GitService.fetch

Only the HTTP is handled here. The bodies pass through to `cluster/router.py`, and from there to a replica.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import parse_qs

from ravenna.access import rights
from ravenna.git.upload import protocol_version
from ravenna.refcas.catalog import check_name
from ravenna.replica.interface import GitService, OutsiderAdvertisement, Reply
from ravenna.services.frontend.gate import RequestContext
from ravenna.services.frontend.http import Exchange, Headers
from ravenna.services.frontend.http.heads import encode_head

PATH = re.compile(rb"/(.*?)(?:\.git)?/(info/refs|git-receive-pack|git-upload-pack)")

_RIGHTS = {b"git-receive-pack": rights.PUSH, b"git-upload-pack": rights.FETCH}


@dataclass(frozen=True, slots=True)
class Endpoint:
    """What a URL of the protocol asks for."""

    name: str  # of the repository; it has not been checked
    right: str  # rights.PUSH, rights.FETCH, or rights.NO_ROUTE if no service is named
    method: str  # GET for the ref advertisement, POST for the service itself
    request_type: bytes  # the content type that a POST must have
    response_headers: Headers
    response_head: bytes  # those, encoded for status 200


def endpoint_of(path: re.Match[bytes], query: bytes) -> Endpoint:
    """Work out what a URL asks for, from a match of `PATH` and the query string."""
    name, action = path.groups()
    if action == b"info/refs":
        method = "GET"
        parameters = parse_qs(query.decode("latin-1"))
        service = parameters.get("service", [""])[0].encode()
        response_type = b"application/x-%s-advertisement" % service
    else:
        method = "POST"
        service = action
        response_type = b"application/x-%s-result" % service
    response_headers = ((b"content-type", response_type), (b"cache-control", b"no-cache"))
    right = _RIGHTS.get(service, rights.NO_ROUTE)
    response_head = b""
    if right != rights.NO_ROUTE:  # The name of an unknown service is the client's text, unfit for a header.
        response_head, _ = encode_head(200, response_headers)
    return Endpoint(
        name=name.decode(errors="replace"),
        right=right,
        method=method,
        request_type=b"application/x-%s-request" % service,
        response_headers=response_headers,
        response_head=response_head,
    )


def protocol_of(headers: Mapping[bytes, bytes]) -> int:
    """Return the version of Git's wire protocol that the client asks for."""
    header = headers.get(b"git-protocol")
    return protocol_version(header) if header else 0


async def serve(exchange: Exchange, context: RequestContext, endpoint: Endpoint, git: GitService) -> None:
    """Authorize one of Git's requests, pass it to `git`, and send the reply."""
    if endpoint.right == rights.NO_ROUTE:
        await exchange.respond_text(403, "only Git's smart protocol is served: name a service")
        return
    name = check_name(endpoint.name)
    pushes = endpoint.right == rights.PUSH
    in_scope = context.authorize_in_scope(name)
    # A fetch from outside the token's scope is left to the replica, whose one check also shows whether the
    # repository is public.
    if pushes and not in_scope:
        await context.authorize(name)
    if exchange.method != endpoint.method:
        await exchange.respond_text(405, f"use {endpoint.method}", [(b"allow", endpoint.method.encode())])
        return

    protocol = protocol_of(exchange.headers)
    reply: Reply
    if endpoint.method == "GET":
        exchange.remember_advertised(None)  # Each run of git begins here.
        advertise = git.advertise_push if pushes else git.advertise_fetch
        reply = await advertise(context.caller, name, protocol)
    elif exchange.content_type != endpoint.request_type:
        await exchange.respond_text(415, f"the content type must be {endpoint.request_type.decode()}")
        return
    elif pushes:
        reply = await git.push(context.caller, name, exchange.body())
    else:
        reply = await git.fetch(context.caller, name, protocol, exchange.body(), exchange.advertised)
    # An outsider, who reads a public repository from outside its token's scope, may fetch only what the refs
    # reach. Remembering the advertised version lets its next request want tips that have moved meanwhile.
    if isinstance(reply, OutsiderAdvertisement):
        exchange.remember_advertised(reply.version)
    context.repository = name
    await exchange.respond(200, endpoint.response_headers, reply)
