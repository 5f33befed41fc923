"""The routes of Git's smart HTTP protocol, as gitprotocol-http(5) gives them."""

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
    request_type: bytes
    response_headers: Headers
    response_head: bytes  # those, encoded for status 200


def endpoint_of(path: re.Match[bytes], query: bytes) -> Endpoint:
    advertises = path[2] == b"info/refs"
    service = parse_qs(query.decode("latin-1")).get("service", [""])[0].encode() if advertises else path[2]
    response_type = b"application/x-%s-%s" % (service, b"advertisement" if advertises else b"result")
    response_headers = ((b"content-type", response_type), (b"cache-control", b"no-cache"))
    right = _RIGHTS.get(service, rights.NO_ROUTE)
    return Endpoint(
        name=path[1].decode(errors="replace"),
        right=right,
        method="GET" if advertises else "POST",
        request_type=b"application/x-%s-request" % service,
        response_headers=response_headers,
        response_head=b"" if right == rights.NO_ROUTE else encode_head(200, response_headers)[0],
    )


def protocol_of(headers: Mapping[bytes, bytes]) -> int:
    header = headers.get(b"git-protocol")
    return protocol_version(header) if header else 0


async def serve(exchange: Exchange, visit: RequestContext, endpoint: Endpoint, git: GitService) -> None:
    if endpoint.right == rights.NO_ROUTE:
        await exchange.respond_text(403, "only Git's smart protocol is served: name a service")
        return
    name = check_name(endpoint.name)
    pushes = endpoint.right == rights.PUSH
    # For a fetch from outside the token's scope, the replica's one check also shows whether it is public.
    if not visit.authorize_in_scope(name) and pushes:
        await visit.authorize(name)
    if exchange.method != endpoint.method:
        await exchange.respond_text(405, f"use {endpoint.method}", [(b"allow", endpoint.method.encode())])
        return

    protocol = protocol_of(exchange.headers)
    reply: Reply
    if endpoint.method == "GET":
        exchange.remember_advertised(None)  # Each run of git begins here.
        advertise = git.advertise_push if pushes else git.advertise_fetch
        reply = await advertise(visit.caller, name, protocol)
    elif exchange.content_type != endpoint.request_type:
        await exchange.respond_text(415, f"the content type must be {endpoint.request_type.decode()}")
        return
    elif pushes:
        reply = await git.push(visit.caller, name, exchange.body())
    else:
        reply = await git.fetch(visit.caller, name, protocol, exchange.body(), exchange.advertised)
    if isinstance(reply, OutsiderAdvertisement):
        exchange.remember_advertised(reply.shows)
    visit.repository = name
    await exchange.respond(200, endpoint.response_headers, reply)
