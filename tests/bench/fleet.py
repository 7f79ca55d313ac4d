"""A company's fleet on one gateway: ten thousand hosts that are connected, of which one in twenty is at work.

Each install runs its own `goalguard up`. Their idle hosts are watched at the same time. All else is done in turns.
"""

import asyncio
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from statistics import median

from goalguard.views.pacer import WATCHED_S
from tests.bench import control_memory, installs, proxy
from tests.bench.bench import percentile, say
from tests.bench.raw_hosts import TEAMS
from tests.bench.system import call_figures
from tests.bench.whole_stack import WholeStack, watch

AT_WORK = 20  # one host in so many
PROBES = 10  # hosts that time call gates
SPARE = 50  # connections that are left for them and for runners, as release 0.2 takes no more than 10,000
CONSOLES, RUNNERS_A_SECOND = 5, 20
PROXY_CALLS_A_SECOND = 18  # as in the comparison at 100 instances
RECONNECT_WITHIN_S = 120
# A figure of the other commit, divided by ours.
GAINS = {
    "team_halt_gain": "team_halt_s",
    "idle_connection_cpu_gain": "idle_connection_us_per_s",
    "idle_connection_memory_gain": "idle_connection_kb",
    "reconnect_gain": "reconnect_s",
}


def measure(bench):
    size, litellm = bench.size, installs.litellm()
    small, ours = (WholeStack("this tree", sys.executable, bench.folder / name) for name in ("tenth", "fleet"))
    stacks = [ours]
    if bench.against:
        stacks.insert(0, WholeStack(bench.against_name, bench.against, bench.folder / "their-fleet"))
    working = size.fleet_hosts // AT_WORK
    idle = size.fleet_hosts - working - SPARE
    with ExitStack() as cleanup, ThreadPoolExecutor() as threads:
        for stack in small, *stacks:
            cleanup.callback(stack.stop)
        list(threads.map(WholeStack.start, [small, *stacks]))
        gates = threads.submit(_gates_in_a_tenth, small, size)
        time.sleep(size.fleet_warm_up_s)
        empty = watch(stacks, size.fleet_gates_s)
        small_p99 = gates.result()

        crowds = {stack: stack.add_driver("raw_hosts.py") for stack in stacks}
        list(threads.map(lambda crowd: crowd.ask("idle", idle), crowds.values()))
        time.sleep(2)
        watching = threads.submit(watch, stacks, size.fleet_idle_s)
        # Neither of these is timed by the clock, and idle connections leave most of the machine free.
        found = control_memory.measure(bench)
        [proxy_ms] = asyncio.run(proxy.cpu_ms(bench, litellm, PROXY_CALLS_A_SECOND, [proxy.SHORT]))
        figures = {
            stack: _idle_figures(stack, before, window, idle)
            for stack, before, window in zip(stacks, empty, watching.result(), strict=True)
        }

        for stack in stacks:
            stack.ask("work", working, TEAMS)
            time.sleep(size.fleet_warm_up_s)
            if stack is ours:
                found |= _steady_figures(stack, crowds[stack], size, small_p99, proxy_ms)
            figures[stack]["team_halt_s"] = _halt_a_team(stack, idle, working)
            assert not stack.restarts(), stack.restarts()
            figures[stack]["reconnect_s"] = _kill_the_gateway(stack, crowds[stack])
            stack.stop()

    if bench.against:
        theirs = figures[stacks[0]]
        found |= {gain: theirs[name] / figures[ours][name] for gain, name in GAINS.items()}
        found |= {f"against_{name}": value for name, value in theirs.items()}
    return found | figures[ours]


def seconds_until_answered(kill, url, drivers):
    """From `kill()` until each host that was on that gateway has been welcomed, and a session of it answered."""
    for driver in drivers:
        driver.ask("expect_outage", url)
    began = time.monotonic()
    kill()
    while left := sum(driver.ask("unanswered") for driver in drivers):
        assert time.monotonic() - began < RECONNECT_WITHIN_S, f"{left} hosts were never answered again"
        time.sleep(0.1)
    return time.monotonic() - began


def _gates_in_a_tenth(stack, size):
    hosts = size.fleet_hosts // 10
    stack.add_driver("raw_hosts.py").ask("idle", hosts - hosts // AT_WORK)
    stack.ask("work", hosts // AT_WORK, TEAMS)
    time.sleep(size.fleet_warm_up_s)
    p99 = _gates(stack.add_driver("raw_hosts.py"), size, f"{hosts:,} hosts")
    stack.stop()
    return p99


def _gates(probes, size, among):
    waits = probes.ask("gates", PROBES, size.fleet_gates_s)
    p99 = percentile(waits, 0.99)
    say(f"A call gate among {among}: {median(waits):.1f} ms, p99 {p99:.1f}, at most {max(waits):.0f}, of {len(waits)}")
    return p99


def _idle_figures(stack, empty, window, hosts):
    cpu = window.cpu_s["gateway"] / window.seconds - empty.cpu_s["gateway"] / empty.seconds
    us, kb = 1e6 * cpu / hosts, (window.last.memory["gateway"] - empty.last.memory["gateway"]) / hosts / 1000
    say(f"{stack.name}, an idle connection: {us:.2f} µs a second and {kb:.1f} kB of the gateway's")
    assert us > 0, "the idle connections were too few to measure"
    return {"idle_connection_us_per_s": us, "idle_connection_kb": kb}


def _steady_figures(stack, crowd, size, small_p99, proxy_ms):
    probes = stack.add_driver("raw_hosts.py")
    plain = _gates(probes, size, f"{size.fleet_hosts:,} hosts")
    crowd.ask("start_consoles_and_runners", CONSOLES, RUNNERS_A_SECOND)
    busy = _gates(probes, size, f"the same, with {CONSOLES} consoles open and runners enrolling")
    say(f"  {crowd.ask('stop_consoles_and_runners')} runners came and went")

    # CPU is measured last: by now the hosts are past their first calls, and no timed gate sends a batch off early.
    time.sleep(WATCHED_S + 1)
    [window] = watch([stack], size.fleet_calls_s)
    call_ms = call_figures(stack, window, size.fleet_hosts)["cpu_ms_per_call"]
    say(f"  LiteLLM's proxy takes {proxy_ms:.1f} ms")
    return {
        "fleet_vs_litellm": proxy_ms / call_ms,
        "fleet_cpu_ms_per_call": call_ms,
        "fleet_p99_growth": max(plain, busy) / small_p99,
        "fleet_p99_ms_at_a_tenth": small_p99,
        "fleet_p99_ms": plain,
        "fleet_p99_ms_with_consoles": busy,
    }


def _halt_a_team(stack, idle, working):
    seconds, progress = stack.ask("halt", {"team": "team-0"})
    expected = len(range(0, idle, TEAMS)) + len(range(0, working, TEAMS))
    # Runners and probes have left, and are out of reach.
    assert (progress["pending"], progress["confirmed"]) == (0, expected), f"{progress}, of {expected}"
    say(f"{stack.name}, a halt of one team in {TEAMS}: all {expected} hosts confirmed in {seconds:.2f} s")
    return seconds


def _kill_the_gateway(stack, crowd):
    """`up` starts it again."""
    [gateway] = [process for part, process in stack.processes() if part == "gateway"]
    seconds = seconds_until_answered(gateway.kill, stack.url, [stack, crowd])
    say(f"{stack.name}, the gateway killed: all hosts were answered again after {seconds:.1f} s")
    return seconds
