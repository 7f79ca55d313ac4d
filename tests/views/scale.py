"""How the read routes and the console grow from 100 sessions to 10,000: `python -m tests.views.scale`."""

import shutil
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import psutil
import redis
from playwright.sync_api import sync_playwright

from tests import services
from tests.gateway.host import Host

HOSTS = 20
SIZES = (100, 10_000)
REPEATS = 15
POLICY = "budgets: [{name: daily, per: team, window: day, maxUsd: 100000}]"
ROUTES = ("/status?limit=6", "/sessions?offset=50", "/sessions?label=team=t1", "/explain?session=s-0-0", "/budgets")


def median_ms(work, repeats=REPEATS):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return round(1000 * statistics.median(times))


def fill(stack, hosts, numbers):
    for index, host in enumerate(hosts):
        for number in numbers:
            session = host.session(f"s-{index}-{number}").goal(phase="paused", armed=False)
            session.report(usage={"deepseek/deepseek-chat": [1000 + number, 100, 0, 0]})
        session.acked()
    services.wait_for(lambda: whole(stack, numbers.stop * HOSTS), timeout_s=600)


def whole(stack, size):
    page = stack.api("GET", "/sessions?limit=1").json()
    return page.get("total") == size and page["view"]["state"] == "live"


def measure(stack, page, store, size):
    def open_page(place):
        page.goto(f"{stack.url}/#/{place}")
        page.wait_for_selector("#freshness:text('live')")

    def rebuild():
        store.delete(f"{stack.settings.prefix}:progress")
        services.wait_for(lambda: whole(stack, size), timeout_s=600)

    headers = {"authorization": f"Bearer {stack.token()}"}
    with httpx.Client(base_url=f"{stack.url}/v1", headers=headers, timeout=services.WAIT_S) as client:
        figures = {f"{route}, ms": median_ms(lambda r=route: client.get(r).raise_for_status()) for route in ROUTES}
        for route in ("/status", "/report"):
            figures[f"{route}, ms"] = median_ms(lambda r=route: client.get(r).raise_for_status(), 3)
    figures["console, fleet then list, ms"] = median_ms(lambda: [open_page(place) for place in ("", "sessions")])
    page.goto(f"{stack.url}/#/budgets")
    [agent] = [p for p in psutil.Process(stack.gateway.pid).children() if "goalguard.views" in p.cmdline()]
    before = sum(agent.cpu_times()[:2])
    figures["rebuild, ms"] = median_ms(rebuild, 1)
    figures["rebuild, CPU ms"] = round(1000 * (sum(agent.cpu_times()[:2]) - before))
    keys = store.scan_iter(f"{stack.settings.prefix}:*", 1000)
    figures["Redis, kB"] = sum(store.memory_usage(key) or 0 for key in keys) // 1000
    return figures


def main():
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        url = services.start_redis(folder, cleanup)
        settings = services.fresh_settings(services.start_kafka(folder, cleanup), url)
        stack = cleanup.enter_context(services.Stack(settings, folder / "stack", policy=POLICY))
        tokens = [stack.token("instance", f"host-{n}", {"team": f"t{n % 4}"}) for n in range(HOSTS)]
        hosts = [cleanup.enter_context(Host(stack.url, token)) for token in tokens]
        browser = cleanup.enter_context(sync_playwright()).chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page()
        page.goto(f"{stack.url}/#token={stack.token()}")
        results = []
        for done, size in zip((0, *SIZES), SIZES, strict=False):
            fill(stack, hosts, range(done // HOSTS, size // HOSTS))
            results.append(measure(stack, page, redis.Redis.from_url(url), size))
    print(f"{'sessions':32}{SIZES[0]:>8}{SIZES[1]:>8}   ratio")
    for name, small in results[0].items():
        print(f"{name:32}{small:>8}{results[1][name]:>8}{results[1][name] / max(small, 1):>8.1f}")


if __name__ == "__main__":
    main()
