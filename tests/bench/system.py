"""What the whole system costs: with nobody connected, for a goal that waits, and for a model call.

Each install runs its own `goalguard up`. The two are idle, and then wait, at the same time, since neither disturbs the
other. They work in turns, because a stack that is short of CPU batches more and looks cheaper than it is.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from statistics import median

from tests.bench.bench import assert_alike, say
from tests.bench.whole_stack import WholeStack, watch
from tests.services import wait_for

# A figure of the other commit, divided by ours.
GAINS = {
    "cpu_gain": "cpu_ms_per_call",
    "cpu_gain_500": "cpu_ms_per_call_500",
    "bytes_gain": "bytes_per_call",
    "waiting_bytes_gain": "bytes_per_waiting_hour",
    "idle_gain": "idle_cpu_percent",
}
BOOKED_WITHIN_S = 90
LAST_SNAPSHOT_S = 30  # by then all that a goal did before it began to wait has been confirmed and saved


def measure(bench, wanted, meanwhile):
    """`meanwhile()` is called while the waiting goals are watched, which takes time and little CPU."""
    stacks = [WholeStack("this tree", sys.executable, bench.folder / "ours")]
    if bench.against:
        stacks.insert(0, WholeStack(bench.against_name, bench.against, bench.folder / "theirs"))
    figures = {stack: {} for stack in stacks}
    with ExitStack() as cleanup, ThreadPoolExecutor() as threads:
        for stack in stacks:
            cleanup.callback(stack.stop)
        list(threads.map(WholeStack.start, stacks))
        say("Pids: " + ", ".join(f"{part} {process.pid}" for part, process in stacks[-1].processes()))
        time.sleep(bench.size.settle_s)

        if wanted & {"idle", "waiting"}:
            idle = watch(stacks, bench.size.idle_s)
            for stack, window in zip(stacks, idle, strict=True):
                figures[stack] |= _idle_figures(stack, window)
        if "waiting" in wanted:
            watching = threads.submit(_watch_waiting, stacks, bench.size)
            meanwhile()
            for stack, window, empty in zip(stacks, watching.result(), idle, strict=True):
                figures[stack] |= _waiting_figures(stack, window, empty, bench.size.instances)
        for stack in stacks:
            figures[stack] |= _work(stack, bench.size, wanted)
            assert not stack.restarts(), stack.restarts()
            stack.stop()

    ours = figures[stacks[-1]]
    return ours | _compare(ours, figures[stacks[0]]) if bench.against else ours


def _compare(ours, theirs):
    for name in ours.keys() & {"calls_per_s", "calls_per_s_500"}:
        assert_alike(name, ours[name], theirs[name])
    gains = {gain: theirs[name] / ours[name] for gain, name in GAINS.items() if name in ours}
    return gains | {f"against_{name}": theirs[name] for name in (*GAINS.values(), "idle_mb") if name in theirs}


def _idle_figures(stack, window):
    percent, megabytes = 100 * window.cpu_s.total() / window.seconds, window.last.memory.total() / 1e6
    say(f"{stack.name}, with nobody connected: {percent:.1f}% of a core, {megabytes:.0f} MB")
    say(f"  % of a core: {_shares(window.cpu_s, 100 / window.seconds, '.1f')}")
    say(f"  MB: {_shares(window.last.memory, 1e-6, '.0f')}")
    say(f"  bytes a second: {_shares(window.written, 1 / window.seconds, ',.0f')}")
    return {"idle_cpu_percent": percent, "idle_mb": megabytes}


def _watch_waiting(stacks, size):
    opens_at = time.time() + size.waiting_spread_s + LAST_SNAPSHOT_S
    for stack in stacks:
        stack.ask("wait", size.instances, size.waiting_spread_s, [opens_at, size.waiting_s])
    time.sleep(max(0, opens_at - time.time()))
    return watch(stacks, size.waiting_s)


def _waiting_figures(stack, window, empty, goals):
    waiting = {window.first.fleet["waiting"], window.last.fleet["waiting"]}
    assert (window.calls, waiting) == (0, {goals}), f"the goals of {stack.name} did not all wait"
    assert window.reports, f"the window was too short to see a heartbeat of {stack.name}"
    rate, empty_rate = (each.written.total() / each.seconds for each in (window, empty))
    # If the goals wrote too little to tell from the empty stack, they are charged with all that was written.
    hourly = 3600 * (rate - empty_rate if rate > 1.2 * empty_rate else rate) / goals
    say(f"{stack.name}, a waiting goal: {hourly:,.0f} bytes an hour more than an empty stack")
    say(f"  a heartbeat every {goals * window.seconds / window.reports:.0f} s")
    say(f"  in all: {_shares(window.written, 3600 / window.seconds / goals, ',.0f')}")
    return {"bytes_per_waiting_hour": hourly}


def _work(stack, size, wanted):
    phases = {
        "calls": ("", size.instances, size.calls_s),
        "calls500": ("_500", size.many_instances, size.many_calls_s),
    }
    figures, window = {}, None
    for phase, (suffix, instances, seconds) in phases.items():
        if phase in wanted:
            stack.ask("work", instances)
            time.sleep(size.warm_up_s)
            [window] = watch([stack], seconds)
            figures |= {name + suffix: value for name, value in call_figures(stack, window, instances).items()}
    if window:
        check_books(stack, window.first.fleet["tokens"])
    return figures


def call_figures(stack, window, instances):
    calls, fleet = window.calls, window.last.fleet
    figures = {
        "cpu_ms_per_call": 1000 * window.cpu_s.total() / calls,
        "bytes_per_call": window.written.total() / calls,
        "calls_per_s": calls / window.seconds,
        "gate_median_ms": median(fleet["round_waits_ms"]),
    }
    say(
        f"{stack.name}, a model call at {instances} instances: {figures['cpu_ms_per_call']:.2f} ms of CPU, "
        f"{figures['bytes_per_call']:,.0f} bytes, {window.reports / calls:.2f} reports"
    )
    say(f"  ms: {_shares(window.cpu_s, 1000 / calls, '.2f')}")
    say(f"  bytes: {_shares(window.written, 1 / calls, ',.0f')}")
    say(f"  MB: {_shares(window.last.memory, 1e-6, '.0f')}")
    say(
        f"  {calls:,} calls, of which {fleet['call_gates']:,} asked first. "
        f"A round waited {figures['gate_median_ms']:.0f} ms at the median, {max(fleet['round_waits_ms']):.0f} at most."
    )
    # A person who acts during a gate ends it with no decision, so a few are in order.
    assert fleet["unanswered"] <= 0.02 * calls, f"{stack.name} left {fleet['unanswered']} gates unanswered"
    return figures


def check_books(stack, spent_earlier):
    """The views and the budgets must show what was spent a while ago, and no more than has been spent by now."""

    def caught_up():
        booked = stack.ask("booked")
        return min(booked.values()) >= spent_earlier and booked

    booked = wait_for(caught_up, f"{stack.name} to book {spent_earlier:,} tokens", BOOKED_WITHIN_S)
    spent = stack.ask("count")["tokens"]
    assert max(booked.values()) <= spent, f"{stack.name} booked {booked}, and its hosts spent {spent:,}"


def _shares(amounts, factor, style):
    return ", ".join(f"{name} {amount * factor:{style}}" for name, amount in amounts.most_common() if amount)
