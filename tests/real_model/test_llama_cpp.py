"""Our counts against a real server's own: the real harness, llama.cpp and a model of 135M parameters."""

import json
from pathlib import Path

import httpx
import pytest

from goalguard.connector.install import install
from goalguard.replay.logs.estimate import text_tokens
from tests.harness.rig import Rig
from tests.real_model.server import Server
from tests.replay.recording import replay
from tests.services import wait_for

ENGLISH = (
    "The build fails on Tuesdays, and nobody on the team knows why. Read the log, and say what you would try first."
)
CODE = Path(json.__file__).with_name("scanner.py").read_text()[-900:]
CHINESE = "每到星期二，构建就会失败，团队里没有人知道原因。请阅读日志，并说明你首先会尝试什么。"  # noqa: RUF001


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("llama") / "server.log").running() as running:
        yield running


@pytest.mark.parametrize("route", ["counting", "silent"])
def test_what_is_booked_and_replayed_is_what_the_server_counted(stack, server, route, tmp_path):
    def booked():
        groups = stack.api("GET", "/report", params={"by": "model", "since": "1h"}).json()["groups"]
        return next((row for row in groups if row["group"]["model"] == f"{route}/smollm2"), {})

    provider = {
        "api": "openai-completions",
        "baseURL": f"{server.url}/v1",
        "apiKeyEnv": "DEEPSEEK_API_KEY",
        "models": [{"id": "smollm2", "contextWindow": 65_536, "maxTokens": 4}],
        "compat": {"supportsUsageInStreaming": route == "counting"},
    }
    policy = "prices: {smollm2: {input: 1, output: 1}}"
    stack.api("PUT", "/policy", json={"text": policy}).raise_for_status()
    install(tmp_path, stack.url, stack.token("instance", route))
    patch, earlier = [{"id": "llm-pi-ai", "config": {"providers": {route: provider}}}], len(server.calls())
    with Rig(None, home=tmp_path, patches=[patch], provider=route, model="smollm2", max_tokens=4) as rig:
        for turns, text in enumerate((ENGLISH, CODE, CHINESE), 1):
            rig.prompt(text)
            rig.wait(lambda turns=turns: len(rig.events("turn/end")) == turns)
        wait_for(lambda: booked().get("calls") == 3 == len(server.calls()) - earlier, "three calls")

    served = sum(server.calls()[earlier:])
    assert booked()["tokens"] == replay(tmp_path / "sessions")[0].result.totals.spent.tokens == served
    assert booked()["estimatedTokens"] == (served if route == "silent" else 0)
    findings = json.loads(stack.cli("doctor", "--json", check=False).stdout)["findings"]
    [said] = [finding["message"] for finding in findings if finding["check"] == "estimates"]
    assert (f"{route}/smollm2" in said) == (route == "silent")


@pytest.mark.parametrize("text", [ENGLISH, CODE], ids=["English", "code"])
def test_a_text_s_estimate_is_within_a_third_of_the_tokenizer_s_count(server, text):
    tokens = httpx.post(f"{server.url}/tokenize", json={"content": text}, trust_env=False).json()["tokens"]

    assert text_tokens(text) == pytest.approx(len(tokens), rel=1 / 3)
