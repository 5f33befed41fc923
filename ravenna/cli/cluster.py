"""`ravenna cluster`."""

import click
from google.protobuf.json_format import MessageToDict

from ravenna.cli.common import Result, api_text, client_command, table
from ravenna.client import Client


@click.group()
def cluster() -> None:
    """Look at the nodes."""


@cluster.command()
@click.argument("name", type=api_text, default="")
@client_command
def status(client: Client, name: str) -> Result:
    """List the nodes, and with NAME those that serve that repository. Fails if any is not up."""
    found = client.cluster_status(name)
    rows = [
        (
            node.address,
            ",".join(node.roles) + " (read-only)" * node.read_only,
            f"{node.load:.0%}",
            node.version,
            node.start_time,
            node.problem or "up",
        )
        for node in found.nodes
    ]
    text = table(("NODE", "ROLES", "LOAD", "VERSION", "STARTED", "STATE"), rows)
    if name:
        text += f"\n\n{name}: replicas {', '.join(found.replicas)}; sequencer {found.sequencer}"
    fields = MessageToDict(found, always_print_fields_with_no_presence=True, preserving_proto_field_name=True)
    return Result(fields, text, "; ".join(found.problems))
