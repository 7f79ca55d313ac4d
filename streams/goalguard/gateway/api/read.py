"""The routes that read, and the console's files. A token's labels narrow every answer, totals included."""

from importlib.resources import files
from pathlib import PurePath
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query, Response
from pydantic import StringConstraints, TypeAdapter, ValidationError

from goalguard.gateway.api.access import Gateway, Viewer
from goalguard.ledger.spikes import TEAM
from goalguard.views.documents import Budgets, Explanation, InstancePage, SessionPage, SpendReport, Status, Stops, Top
from goalguard.views.instances import InstanceSort
from goalguard.views.model import ReadModel
from goalguard.views.roster import InstanceState
from goalguard.views.sessions import SessionSort, StateFilter
from goalguard.views.slices import slices
from goalguard_schemas.base import MAX_LABELS, LabelName, Labels, Model

router = APIRouter()

MAX_PAGE = 1000
MAX_GROUPINGS = 4
MAX_CHART_MINUTES = 24 * 60
MAX_TEXT_CHARS = 300

_LABELS: TypeAdapter[dict[str, str]] = TypeAdapter(Labels)
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_CONSOLE = {file.name: file.read_bytes() for file in (files("goalguard.views") / "console").iterdir() if file.is_file()}


async def _within(caller: Viewer, label: Annotated[list[str], Query(max_length=MAX_LABELS)] = []) -> dict[str, str]:  # noqa: B006
    """The labels that everything in an answer must carry: the token's own, and any that the caller adds."""
    within = dict(caller.labels)
    for pair in label:
        name, _, value = (part.strip() for part in pair.partition("="))
        try:
            _LABELS.validate_python({name: value})
        except ValidationError:
            raise HTTPException(400, "Write each label as NAME=VALUE, such as team=payments.") from None
        if caller.labels.get(name, value) != value:
            raise HTTPException(403, f"Your token covers only {caller.reach}.")
        if within.setdefault(name, value) != value:
            raise HTTPException(400, f"The label {name} is given twice. Give one value.")
    return within


async def _view(_: Viewer, gateway: Gateway, fresh: bool = False) -> ReadModel:
    """The read model. With `fresh`, it first waits a little for all that happened before the request."""
    if fresh:
        await gateway.view.catch_up(even_if_stale=True)
    return gateway.view


Within = Annotated[dict[str, str], Depends(_within)]
View = Annotated[ReadModel, Depends(_view)]
Offset = Annotated[int, Query(ge=0, lt=10**9)]
PageSize = Annotated[int, Query(ge=1, le=MAX_PAGE)]
Most = Annotated[int | None, Query(ge=1, le=MAX_PAGE)]
Text = Annotated[str, Query(max_length=MAX_TEXT_CHARS)]
Grouping = Annotated[str, StringConstraints(pattern=r"^(label:)?[A-Za-z][A-Za-z0-9_.-]{0,62}$")]


async def in_slices(document: Model, *long_lists: str) -> Response:
    """The document as JSON. Writing all of a long list at once would keep this loop, and so the gates, waiting."""
    fields = [document.model_dump_json(exclude=set(long_lists)).encode()[1:-1]]
    for name in long_lists:
        rows = [item.to_json() async for some in slices(getattr(document, name)) for item in some]
        fields.append(b'"%s":[%s]' % (name.encode(), b",".join(rows)))
    return Response(b"{%s}" % b",".join(filter(None, fields)), media_type="application/json")


@router.get("/v1/status", response_model=Status)
async def status(within: Within, view: View, state: StateFilter | None = None, limit: Most = None) -> Response:
    """Gives the fleet at a glance: instances, sessions, and the latest alerts."""
    return await in_slices(await view.status(within, state, limit), "sessions", "instances")


@router.get("/v1/top", response_model=Top)
async def top(
    within: Within,
    view: View,
    by: Annotated[LabelName, Query()] = TEAM,
    limit: Most = None,
    minutes: Annotated[int, Query(ge=0, le=MAX_CHART_MINUTES)] = 0,
) -> Response:
    """Says who is spending fastest now."""
    return await in_slices(await view.top(within, by, limit, minutes), "sessions")


@router.get("/v1/stops")
async def stops(within: Within, view: View, since: Text = "") -> Stops:
    """Counts, by rule, the goals that were stopped and those that a person soon resumed."""
    return await view.stops(within, since.strip() or "7d")


@router.get("/v1/sessions")
async def sessions(
    within: Within,
    view: View,
    state: StateFilter | None = None,
    q: Text = "",
    sort: SessionSort | None = None,
    offset: Offset = 0,
    limit: PageSize = 50,
) -> SessionPage:
    """Gives a page of the sessions that the filters select."""
    return await view.sessions(within, state, offset, limit, q.strip(), sort)


@router.get("/v1/explain")
async def explain(within: Within, view: View, session: Text) -> Explanation:
    """Gives one session with its pools and its timeline."""
    return await view.explain(session, within)


@router.get("/v1/instances")
async def instances(
    within: Within,
    view: View,
    state: InstanceState | None = None,
    q: Text = "",
    sort: InstanceSort | None = None,
    offset: Offset = 0,
    limit: PageSize = 50,
) -> InstancePage:
    """Gives a page of the instances that the filters select."""
    return await view.instances(within, state, offset, limit, q.strip(), sort)


@router.get("/v1/budgets")
async def budgets(within: Within, view: View, budget: Text = "", limit: Most = None, series: bool = False) -> Budgets:
    """Gives each budget with its fullest pools."""
    return await view.budgets(within, budget, limit, series=series)


@router.get("/v1/report", response_model=SpendReport)
async def report(
    within: Within,
    view: View,
    by: Annotated[list[Grouping], Query(max_length=MAX_GROUPINGS)] = [],  # noqa: B006
    since: Text = "",
    until: Text = "",
    time_zone: Annotated[str, Query(alias="timeZone", max_length=MAX_TEXT_CHARS)] = "",
    budget: Text = "",
) -> Response:
    """Adds up spend over a period, in groups."""
    names = list(dict.fromkeys(by))
    document = await view.report(within, names, since.strip(), until.strip(), time_zone.strip(), budget)
    return await in_slices(document, "groups")


@router.get("/")
async def console() -> Response:
    return await console_file("index.html")


@router.get("/console/{name}")
async def console_file(name: str) -> Response:
    """These hold no data, so they need no token."""
    if name not in _CONSOLE:
        raise HTTPException(404, "The console has no such file.")
    return Response(_CONSOLE[name], media_type=_TYPES.get(PurePath(name).suffix))
