"""`goalguard topics plan` and `create`."""

from typing import TYPE_CHECKING, Annotated

import typer

from goalguard import settings
from goalguard.errors import UserError
from goalguard.terminal import Json, exit_with_json, out, print_json

if TYPE_CHECKING:
    from goalguard.kafka.plan import Plan

MAX_PARTITIONS = 1024

app = typer.Typer()
topics = typer.Typer(no_args_is_help=True, help="The topics and ACLs for your own Kafka.")
app.add_typer(topics, name="topics")

Partitions = Annotated[
    int | None,
    typer.Option(min=1, max=MAX_PARTITIONS, metavar="N", help="The most workers that can share the load. Default: 12."),
]
Replication = Annotated[
    int | None, typer.Option(min=1, max=9, metavar="N", help="Copies of each record. Default: 3, or 1 on one broker.")
]
Principal = Annotated[
    str | None, typer.Option(metavar="User:NAME", help="One principal for all parts. Default: one for each.")
]
Config = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=VALUE", help="Use this in place of a planned value that your Kafka refuses. NAME= omits it."
    ),
]
MaxRetention = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="The longest that your Kafka keeps records.")
]


@topics.command("plan")
def show_plan(
    partitions: Partitions = None,
    replication: Replication = None,
    principal: Principal = None,
    config: Config = None,
    max_retention_days: MaxRetention = None,
    as_script: Annotated[bool, typer.Option("--script", help="Print a shell script for Kafka's own tools.")] = False,
    as_json: Json = False,
) -> None:
    """List every topic, group, transactional id and ACL. Needs no Kafka."""
    from goalguard.kafka import plan

    if as_script and as_json:
        raise UserError("Give either --script or --json.")
    if principal and ":" not in principal:
        principal = f"User:{principal}"
    sizes = partitions or plan.PARTITIONS, replication or plan.REPLICATION
    wanted = plan.plan(
        settings.load().prefix, *sizes, principal, plan.parse_restrictions(config or [], max_retention_days)
    )
    if as_json:
        print_json(wanted.model_dump())
    elif as_script:
        print(plan.script(wanted))
    else:
        _print_plan(wanted)


@topics.command()
def create(
    partitions: Partitions = None,
    replication: Replication = None,
    config: Config = None,
    max_retention_days: MaxRetention = None,
    as_json: Json = False,
) -> None:
    """Create the topics that are missing. Changes none that exist, and grants no ACLs."""
    import asyncio

    from goalguard.kafka import plan, provision

    found = settings.load()
    restrictions = plan.parse_restrictions(config or [], max_retention_days)
    created = asyncio.run(provision.create(found, partitions, replication, restrictions))
    count = asyncio.run(provision.verify(found))
    exit_with_json({"created": created, "partitions": count}, when=as_json)
    for name in created:
        out.print(f"Created {name}")
    out.print(f"All topics of {found.prefix!r} are there, with {count} partitions.")


def _print_plan(wanted: "Plan") -> None:
    # Lines, not a table: a name that is folded to fit a column cannot be pasted into a ticket.
    out.print("Topics", style="bold")
    for topic in wanted.topics:
        out.print(f"  {topic.name}: {topic.purpose}")
        settings = {"partitions": topic.partitions, "replication": topic.replication} | topic.config
        out.print("    " + " ".join(f"{name}={value}" for name, value in settings.items()), style="dim")
    out.print("\nConsumer groups", style="bold")
    out.print("\n".join(f"  {group}" for group in wanted.groups))
    out.print("\nTransactional ids", style="bold")
    for acl in wanted.acls:
        if acl.resource == "transactional-id":
            ids = [name for name in wanted.transactional_ids if name.startswith(acl.name)]
            out.print(f"  {ids[0]} to {ids[-1]}")
    for part, principal in dict.fromkeys((acl.part, acl.principal) for acl in wanted.acls):
        out.print(f"\nACLs for {part} ({principal})", style="bold")
        for acl in wanted.acls:
            if acl.part == part:
                name = f"{acl.resource} {acl.name}{'*' if acl.pattern == 'prefixed' else ''}"
                out.print(f"  {name:<{len(wanted.prefix) + 39}} {', '.join(acl.operations)}")
    out.print("\n* marks a prefixed ACL. No part needs an ACL on the cluster, or the right to create topics.")
    out.print("On Amazon MSK with IAM, also allow Connect and WriteDataIdempotently on the cluster.")
