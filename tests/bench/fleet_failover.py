"""Twenty thousand hosts on two gateways and two workers. One of each is killed, and then the whole fleet is halted.

Before that, 50,000 CI runners come and go. Every count and total must be exact, or this part fails.
"""

import sys
import time
from contextlib import ExitStack

from tests.bench.bench import cpu_s, say
from tests.bench.fleet import AT_WORK, seconds_until_answered
from tests.bench.raw_hosts import TEAMS
from tests.bench.whole_stack import Driver
from tests.services import wait_for

SPENDERS = 50  # one runner in so many makes a model call
BOOKED_WITHIN_S = 90


def measure(bench):
    hosts, runners = 2 * bench.size.fleet_hosts, bench.size.fleet_runners
    with bench.stack(None, workers=2, gateways=2) as stack, ExitStack() as cleanup:
        simulated, idle, visitors = drivers = [
            Driver(sys.executable, script, stack.env) for script in ("driver.py", "raw_hosts.py", "raw_hosts.py")
        ]
        for driver in drivers:
            cleanup.callback(driver.stop)
            driver.ask("use_gateways", [gateway.url for gateway in stack.gateways])
        simulated.ask("apply_policy")
        idle.ask("idle", hosts - hosts // AT_WORK)
        spent_by_runners = visitors.ask("runners", runners, runners // SPENDERS)
        simulated.ask("work", hosts // AT_WORK, TEAMS)
        _check_counts(stack, hosts, runners)
        time.sleep(bench.size.fleet_warm_up_s)
        _say_load(bench, stack, simulated)

        gateway, worker = stack.gateways[1], stack.workers[1]

        def kill():
            worker.kill()
            gateway.kill()
            gateway.start()  # as a supervisor would. The worker stays dead.

        answered_s = seconds_until_answered(kill, gateway.url, [simulated, idle])
        say(f"A gateway and a worker killed: all hosts were answered again after {answered_s:.1f} s")
        _check_counts(stack, hosts, runners)

        halt_s, progress = simulated.ask("halt", {})
        assert progress == {"confirmed": hosts, "pending": 0, "outOfReach": runners}, progress
        say(f"A halt of the fleet: all {hosts:,} hosts confirmed in {halt_s:.1f} s")
        tokens = _check_totals(simulated, spent_by_runners)
        say(f"The report and the budgets show exactly the {tokens:,} tokens that the hosts spent")
    return {"fleet_failover_s": answered_s, "fleet_halt_s": halt_s}


def _check_counts(stack, hosts, runners):
    def counts():
        time.sleep(1)
        status = stack.api("GET", "/status?limit=1").json().get("instanceCounts", {})
        return status.get("online"), status.get("quiet")

    wait_for(lambda: counts() == (hosts, runners), f"`status` to show {hosts} online and {runners} quiet", 60)
    preview = stack.api("POST", "/halts/preview", json={"labels": {}}).json()
    assert (len(preview["online"]), len(preview["offline"])) == (hosts, runners)
    say(f"`status` and a halt's preview show {hosts:,} hosts online, and {runners:,} runners that have left")


def _say_load(bench, stack, simulated):
    parts = {"gateways": stack.gateways, "workers": stack.workers, "Kafka": [bench.broker]}
    seconds, calls = bench.size.fleet_gates_s, simulated.ask("count")["calls"]
    before = {name: cpu_s(*group) for name, group in parts.items()}
    time.sleep(seconds)
    shares = ", ".join(f"{name} {(cpu_s(*parts[name]) - cpu) / seconds:.0%}" for name, cpu in before.items())
    say(f"At {(simulated.ask('count')['calls'] - calls) / seconds:.0f} model calls a second, of one core: {shares}")


def _check_totals(simulated, spent_by_runners):
    """Calls that were under way at the halt are still paid for, so the hosts' own total takes a while to settle."""
    seen = {}

    def agree():
        time.sleep(1)
        seen.update(simulated.ask("booked"), hosts=simulated.ask("count")["tokens"] + spent_by_runners)
        return len(set(seen.values())) == 1

    simulated.ask("send_people_home")
    try:
        wait_for(agree, "the totals to agree", BOOKED_WITHIN_S)
    except AssertionError as error:
        error.add_note(str(seen))
        raise
    return seen["hosts"]
