"""Pulses stand in for heartbeats, so they must stop when the workers do, even in a fleet that sends nothing."""

from tests.gateway.host import Host
from tests.services import wait_for


def test_pulses_count_the_frames_and_a_dead_worker_is_noticed_with_no_event(make_stack):
    def view():
        return stack.api("GET", "/status").json()["view"]

    with make_stack() as stack, Host(stack.url, stack.token("instance", "laptop")) as host:
        idle = Host(stack.url, stack.token("instance", "idle"))
        host.session().report()
        for earlier in range(2):
            assert host.expect("pulse").frames == 1 + earlier + len(host.unread)  # the first is the welcome
        with idle:
            idle.send({})
            idle.expect("refused")
            assert [frame.type for frame in idle.unread] == ["briefing"]  # a host with no session needs no pulse
        wait_for(lambda: view()["state"] == "live")

        stack.worker.kill()
        wait_for(lambda: view()["state"] == "stale", "the gateway to miss the worker")
        assert "The workers are down" in view()["message"]
        session = host.session()
        session.report()
        session.acked()  # any pulse from before that has arrived by now
        host.unread.clear()
        wait_for(lambda: view()["now"] - view()["asOf"] > 6000, "a pulse to have been due")
        session.report()
        session.acked()
        assert not [frame for frame in host.unread if frame.type == "pulse"]

        stack.restart(stack.worker)
        host.expect("pulse")
        wait_for(lambda: view()["state"] == "live", "the gateway to find the new worker")
