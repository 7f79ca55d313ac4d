"""What takes minutes with the default lease, on the real guard and ledger with a virtual clock."""

from dataclasses import replace

from goalguard.demo.fleet import Habits
from tests.fleet import lost_host, rush, virtual

TOKENS = rush.Rush("tokens", 200_000_000)


def test_late_hosts_overshoot_by_under_one_percent_and_scripts_by_two_and_their_calls_in_flight():
    guard = virtual.VirtualGuard(rush.policy(TOKENS.budget))

    async def spend():
        async with guard.fleet(seed=1) as fleet:
            return await TOKENS.run(fleet), await TOKENS.send_messages(fleet, 450)

    after_goals, after_scripts = virtual.run(spend())
    print(f"spent {after_goals:.2f}%, then {after_scripts:.2f}%")

    assert 95 <= after_goals <= 101
    assert 102 <= after_scripts <= 102.6  # an answer to each of the messages would cost 7%


def test_check_then_charge_overshoots_where_leases_do_not():
    small = replace(TOKENS, instances=45, limit=30_000_000)

    assert virtual.run_rush(small, seed=2) <= 101
    assert virtual.run_rush(small, seed=2, check_then_charge=True) > 103


def test_what_a_killed_host_held_is_usable_within_two_minutes_and_its_late_usage_is_charged_once():
    guard = virtual.VirtualGuard(rush.policy(lost_host.BUDGET))

    async def lose():
        async with guard.fleet(seed=3) as fleet:
            return await lost_host.lose_a_host(fleet)

    loss = virtual.run(lose())

    assert 60 < loss.unusable_s <= 120
    assert loss.unreported == lost_host.CALL
    assert loss.reported + loss.spent_by_the_other == lost_host.LIMIT
    assert guard.simulation.pools["small/"].totals.booked.tokens == lost_host.LIMIT + lost_host.CALL


def test_a_seed_gives_the_same_run_and_the_guard_counts_what_each_session_spent():
    def run(seed):
        guard = virtual.VirtualGuard("limits: {maxBarrenRounds: 3, maxRepeatedRounds: 3}")

        async def work():
            async with guard.fleet(seed) as fleet:
                for number in range(4):
                    fleet.add(f"host-{number}", {}, Habits(goals=2, child_chance=0.2, person_s=(2, 20)))
                fleet.start()
                await fleet.finish(3600)
                return {session.key: session.truth.tokens for session in fleet.sessions}

        spent = virtual.run(work())
        assert {key: session.tokens.total.tokens for key, session in guard.simulation.sessions.items()} == spent
        return guard.events

    assert run(4) == run(4) != run(5)
