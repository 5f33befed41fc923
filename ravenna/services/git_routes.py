"""The routes of Git's smart HTTP protocol, as gitprotocol-http(5) gives them."""

import re
from urllib.parse import parse_qs

from ravenna.access import rights
from ravenna.git.upload import protocol_version
from ravenna.refcas.catalog import check_name
from ravenna.replica.interface import GitService, Reply
from ravenna.services.gate import Visit
from ravenna.services.http import Exchange, Headers

PATH = re.compile(rb"/(.*?)(?:\.git)?/(info/refs|git-receive-pack|git-upload-pack)")

_PUSH, _FETCH = b"git-receive-pack", b"git-upload-pack"
_ROUTES = {_PUSH: rights.PUSH, _FETCH: rights.FETCH}
_QUERIES = {b"service=" + service: service for service in (_PUSH, _FETCH)}


def _headers(service: bytes, kind: bytes) -> Headers:
    return [(b"content-type", b"application/x-%s-%s" % (service, kind)), (b"cache-control", b"no-cache")]


_ADVERTISEMENT = {service: _headers(service, b"advertisement") for service in (_PUSH, _FETCH)}
_RESULT = {service: _headers(service, b"result") for service in (_PUSH, _FETCH)}


def route_of(exchange: Exchange, path: re.Match[bytes]) -> str:
    service = path[2]
    if service == b"info/refs":
        service = _QUERIES.get(exchange.query) or (
            parse_qs(exchange.query.decode("latin-1")).get("service", [""])[0].encode()
        )
    return _ROUTES.get(service, rights.NO_ROUTE)


async def serve(exchange: Exchange, visit: Visit, route: str, path: re.Match[bytes], git: GitService) -> None:
    caller, name, endpoint = visit.caller, path[1].decode(errors="replace"), path[2]
    if route == rights.NO_ROUTE:
        await exchange.respond_text(403, "only Git's smart protocol is served: name a service")
        return
    if route == rights.PUSH or caller.covers(check_name(name)):
        await visit.authorize(name)  # Otherwise the replica's one check also shows whether it is public.
    protocol = protocol_version(exchange.headers.get(b"git-protocol", b""))
    method = "GET" if endpoint == b"info/refs" else "POST"
    if exchange.method != method:
        await exchange.respond_text(405, f"use {method}", [(b"allow", method.encode())])
    elif method == "GET" and route == rights.PUSH:
        await exchange.respond(200, _ADVERTISEMENT[_PUSH], await git.advertise_push(caller, name, protocol))
    elif method == "GET":
        reply: Reply = await git.advertise_fetch(caller, name, protocol)
        visit.repository = name
        await exchange.respond(200, _ADVERTISEMENT[_FETCH], reply)
    elif exchange.content_type != (content_type := b"application/x-%s-request" % endpoint):
        await exchange.respond_text(415, f"the content type must be {content_type.decode()}")
    elif route == rights.PUSH:
        await exchange.respond(200, _RESULT[_PUSH], await git.push(caller, name, exchange.body()))
    else:
        reply = await git.fetch(caller, name, protocol, exchange.body())
        visit.repository = name
        await exchange.respond(200, _RESULT[_FETCH], reply)
