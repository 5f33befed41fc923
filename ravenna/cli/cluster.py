"""`ravenna cluster` and `ravenna top`."""

import click
from google.protobuf.json_format import MessageToDict

from ravenna.cli.common import Result, client_command, repository_name, table
from ravenna.client import Client
from ravenna.proto.spelling import fields_of
from ravenna.units import size_text


@click.group()
def cluster() -> None:
    """Look at the nodes."""


@cluster.command()
@click.argument("name", type=repository_name, default="")
@client_command
def status(client: Client, name: str) -> Result:
    """List the nodes, and with NAME those that serve that repository. Fails if any is not up."""
    cluster_status = client.cluster_status(name)
    rows = []
    for node in cluster_status.nodes:
        roles = ",".join(node.roles)
        if node.read_only:
            roles += " (read-only)"
        state = node.problem or "up"
        rows.append((node.address, roles, f"{node.load:.0%}", node.version, node.start_time, state))
    text = table(("NODE", "ROLES", "LOAD", "VERSION", "STARTED", "STATE"), rows)
    if name:
        text += (
            f"\n\n{name}: replicas {', '.join(cluster_status.replicas)}; sequencer {cluster_status.sequencer}"
        )
    fields = MessageToDict(
        cluster_status, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
    return Result(fields, text, "; ".join(cluster_status.problems))


@click.command()
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(1, 1000),
    default=20,
    show_default=True,
    metavar="N",
    help="Rows of each list.",
)
@client_command
def top(client: Client, limit: int) -> Result:
    """Show the busiest tokens and repositories of the last minute."""
    usage = client.usage(limit)
    tables = []
    for title, rows in {"TOKEN": usage.tokens, "REPOSITORY": usage.repositories}.items():
        cells = [
            (
                f"{row.name} ({row.id})" if row.id else row.name,
                f"{row.in_flight:.2f}",
                f"{row.requests_per_second:.1f}",
                f"{row.refused_per_second:.1f}",
                size_text(round(row.bytes_per_second)),
            )
            for row in rows
        ]
        tables.append(table((title, "IN FLIGHT", "REQUESTS/S", "REFUSED/S", "BYTES/S"), cells))
    return Result(fields_of(usage), "\n\n".join(tables), "; ".join(usage.problems))
