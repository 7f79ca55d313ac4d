"""Shows on every run that each check can fail: one small lie in the real evidence must trip it."""

from tests.chaos import checker


def _token_doubled_in_a_session(run):
    key, row = next((key, row) for key, row in run["sessions"].items() if row["tokens"]["total"]["tokens"])
    return {"sessions": run["sessions"] | {key: row | {"tokens": {"total": _one_more(row["tokens"]["total"])}}}}


def _spend_record_lost(run):
    lost = run["spend"][-1]["key"]
    return {"spend": [record for record in run["spend"] if record["key"] != lost]}


def _token_doubled_in_a_pool(run):
    key, row = next((key, row) for key, row in run["pools"].items() if row.get("spend"))
    time, amount = next(iter(row["spend"].items()))
    return {"pools": run["pools"] | {key: row | {"spend": row["spend"] | {time: _one_more(amount)}}}}


def _spend_next_month(run):
    record = run["spend"][-1]
    return {"spend": [*run["spend"], record | {"hour": record["hour"] + 31 * checker.DAY_MS}]}


def _token_lost_in_the_view(run):
    return {"reported tokens": run["reported tokens"] - 1}


def _answer_lost(run):
    def taken(answer):
        host = run["hosts"].get(answer["key"])
        return host and host["given up"] == [] and answer["gate"]

    lost = next(answer for answer in run["decisions"] if taken(answer))
    return {"decisions": [a for a in run["decisions"] if (a["meter"], a["gate"]) != (lost["meter"], lost["gate"])]}


def _deferral_never_lifted(run):
    key, host = next(iter(run["hosts"].items()))
    return {"hosts": run["hosts"] | {key: host | {"phase": "paused", "code": "jobs-pending"}}}


def _resume_after_a_pause(run):
    key, stop = next((key, stop) for key, host in run["hosts"].items() for stop, _ in checker.person_stops(host))
    decision = {"action": "resume", "revision": stop["revision"]}
    answer = {"key": key, "meter": stop["meter"], "seq": stop["seq"], "gate": None, "decision": decision}
    return {"decisions": [*run["decisions"], answer]}


def _good_record_skipped(run):
    return {"dead letters": [*run["dead letters"], {"key": "events/0/0", "cause": "forged"}]}


def _resend_never_arrived(run):
    return {"planted": run["planted"] | {"resent": [["no-such-meter", 1]]}}


def _nothing_happened(run):
    return {"hosts": {key: host | {"changes": []} for key, host in run["hosts"].items()}}


def _one_more(amount):
    return amount | {"tokens": amount["tokens"] + 1}


FORGERIES = {
    checker.session_totals: _token_doubled_in_a_session,
    checker.spend_topic: _spend_record_lost,
    checker.budgets: _token_doubled_in_a_pool,
    checker.read_model: _token_lost_in_the_view,
    checker.windows: _spend_next_month,
    checker.gates: _answer_lost,
    checker.stranded: _deferral_never_lifted,
    checker.people: _resume_after_a_pause,
    checker.dead_letters: _good_record_skipped,
    checker.faults_arrived: _resend_never_arrived,
    checker.exercised: _nothing_happened,
}


def unnoticed(run):
    for name, check in checker.CHECKS.items():
        forge = FORGERIES[check]
        if not set(check(run | forge(run))) - set(check(run)):
            yield f"'{name}' did not notice: {forge.__name__.strip('_').replace('_', ' ')}"
