"""How many live goals a policy would stop, or set going, the moment that it is applied."""

from collections import Counter, defaultdict

from goalguard.auth import Caller
from goalguard.control import UNLABELLED
from goalguard.formats.words import count, show_counts
from goalguard.gateway.services import Services
from goalguard.guard.preview import PolicyTrial
from goalguard.views.documents import Document
from goalguard.views.slices import slices
from goalguard_schemas.base import Model
from goalguard_schemas.policy import Policy

MAX_TEAMS = 20


class Goals(Model):
    total: int
    teams: dict[str, dict[str, int]]  # by team, the most first, and then by the code of the block

    @staticmethod
    def of(teams: dict[str, Counter[str]]) -> "Goals":
        ordered = sorted(teams.items(), key=lambda pair: (-pair[1].total(), pair[0]))
        return Goals(total=sum(codes.total() for codes in teams.values()), teams={t: dict(c) for t, c in ordered})

    def listed_under(self, sentence: str) -> str:
        lines = [f"  {team}: {show_counts(codes)}" for team, codes in self.teams.items()]
        if len(lines) > MAX_TEAMS:
            lines[MAX_TEAMS:] = [f"  and {len(lines) - MAX_TEAMS:,} more teams"]
        return "\n".join([sentence + (":" if lines else "."), *lines])


class Impact(Document):
    live: int  # goals that would go on by themselves as things are
    stops: Goals
    stops_without_goal: Goals  # sessions that are at work on a person's message
    resumes: Goals
    message: str = ""  # what the policy would do
    applied: str = ""  # the same, for once it has been applied

    def describe(self, stop: str, let: str) -> str:
        stops, turns, resumes = self.stops, self.stops_without_goal, self.resumes
        parts = [stops.listed_under(f"It {stop} {stops.total:,} of {count(self.live, 'live goal')} at once")]
        if turns.total:
            parts.append(turns.listed_under(f"It {stop} {count(turns.total, 'session')} at work with no goal"))
        if resumes.total:
            parts.append(resumes.listed_under(f"It {let} {count(resumes.total, 'blocked goal')} go on"))
        return "\n".join(parts)


async def impact_of(policy: Policy, caller: Caller, gateway: Services) -> Impact:
    """Tries the policy on each of the caller's live goals, and counts those whose fate it changes."""
    view, sessions = await gateway.view.live_goals(caller.labels)
    trial = PolicyTrial(gateway.history.latest, policy, view.now)
    # With a made-up budget of the same name, a lead could otherwise sound out another team's spend.
    keys = {key for session in sessions for key in trial.pools_of(session, also_new=not caller.labels)}
    totals = await gateway.view.pool_totals(sorted(keys))
    counts = {fate: defaultdict[str, Counter[str]](Counter) for fate in ("stops", "stops-turn", "resumes")}
    live = 0
    async for some in slices(sessions):
        for session in some:
            fate, code = trial.fate_of(session, totals)
            live += fate in ("stops", "goes-on")
            if fate in counts:
                counts[fate][session.labels.get("team", UNLABELLED)][code] += 1
    stops, turns, resumes = map(Goals.of, counts.values())
    impact = Impact(view=view, live=live, stops=stops, stops_without_goal=turns, resumes=resumes)
    impact.message, impact.applied = impact.describe("would stop", "would let"), impact.describe("stops", "lets")
    return impact
