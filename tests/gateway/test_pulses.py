"""Pulses stand in for heartbeats, so they must stop when the workers do, even in a fleet that sends nothing."""

from tests.gateway.host import Host
from tests.services import wait_for


def test_pulses_count_the_frames_and_a_dead_worker_is_noticed_with_no_event(make_stack):
    def view():
        return stack.api("GET", "/status").json()["view"]

    with make_stack() as stack, Host(stack.url, stack.token("instance", "laptop")) as host:
        first = host.expect("pulse")
        assert first.frames == 1 + len(host.unread)  # the welcome, and whatever else has come
        assert host.expect("pulse").frames == first.frames + 1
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
