"""The CPU time of a model call through LiteLLM's proxy with a budget, which is the usual way to bound spend.

The proxy gets its cheapest form: one process, no database, and a budget in memory. The model is a mock on loopback,
whose time is not counted. Calls come at the rate of the fleet that goalguard was measured with.
"""

import asyncio
import json
import os
import secrets

import httpx
import psutil
from aiohttp import web

from goalguard.local.ports import HOST, free_port, is_listening
from goalguard.local.process import ManagedProcess
from tests.bench import installs
from tests.bench.bench import say

START_S = 300
USD_A_TOKEN = 1e-6
USAGE = {"prompt_tokens": 50_000, "completion_tokens": 400, "total_tokens": 50_400}
STREAMED_CHUNKS = 20
SHORT = {"messages": [{"role": "user", "content": "Go on with the goal."}]}
# About 50,000 tokens, which is what the fleet's usual call has.
_HISTORY = [{"role": role, "content": "Next I read this file. " * 110} for role in ("assistant", "user")] * 40
AS_THE_HARNESS = {"messages": _HISTORY, "stream": True, "stream_options": {"include_usage": True}}


def measure(bench):
    rate = bench.figures["calls_per_s"]
    short_ms, streamed_ms = asyncio.run(cpu_ms(bench, installs.litellm(), rate, [SHORT, AS_THE_HARNESS]))
    ours = bench.figures["cpu_ms_per_call"]
    say(f"LiteLLM's proxy: {short_ms:.1f} ms of CPU for a short call, {streamed_ms:.1f} for a long one, streamed")
    return {"vs_litellm": short_ms / ours, "vs_litellm_streamed": streamed_ms / ours, "litellm_ms_per_call": short_ms}


async def cpu_ms(bench, python, calls_per_s, bodies):
    """The proxy's CPU time for a call with each of these bodies."""
    model = web.Application(client_max_size=2**24)
    model.router.add_post("/chat/completions", _reply)
    runner, model_port, port, key = web.AppRunner(model), free_port(), free_port(), f"sk-{secrets.token_hex(16)}"
    await runner.setup()
    await web.TCPSite(runner, HOST, model_port).start()
    proxy = _proxy(python, bench.folder, port, key, f"http://{HOST}:{model_port}")
    options = {"headers": {"authorization": f"Bearer {key}"}, "timeout": 120, "trust_env": False}
    try:
        proxy.start()
        await asyncio.to_thread(proxy.wait_ready, START_S)
        async with httpx.AsyncClient(base_url=f"http://{HOST}:{port}", **options) as client:
            caller = _Caller(client, proxy, calls_per_s)
            for body in bodies:
                await caller.cpu_ms(body, bench.size.proxy_calls // 6)  # the first calls import much
            return [await caller.cpu_ms(body, bench.size.proxy_calls // (1 if body is SHORT else 2)) for body in bodies]
    finally:
        proxy.kill()
        await runner.cleanup()


def _proxy(python, folder, port, key, model_url):
    route = {"model": "openai/mock", "api_base": model_url, "api_key": "made-up"}
    prices = {"input_cost_per_token": USD_A_TOKEN, "output_cost_per_token": USD_A_TOKEN}
    config = {
        "model_list": [{"model_name": "mock", "litellm_params": route | prices}],
        "router_settings": {"provider_budget_config": {"openai": {"budget_limit": 10**6, "time_period": "1d"}}},
        "general_settings": {"master_key": key},
    }
    (folder / "litellm.yaml").write_text(json.dumps(config))
    # It sees none of the user's keys, fetches none of its tables, and never looks for a cloud's credentials.
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "LITELLM_MODE": "PRODUCTION", "LITELLM_LOG": "ERROR"}
    for table in "MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES":
        env[f"LITELLM_LOCAL_{table}"] = "True"
    env |= {"AWS_ACCESS_KEY_ID": "made-up", "AWS_SECRET_ACCESS_KEY": "made-up", "AWS_EC2_METADATA_DISABLED": "true"}
    env |= {"NO_GCE_CHECK": "true", "HF_HUB_OFFLINE": "1", "LITELLM_TELEMETRY_DISABLED": "true"}
    command = python.with_name("litellm"), "--config", "litellm.yaml", "--host", HOST, "--port", str(port)
    log = folder / "litellm.log"
    return ManagedProcess("LiteLLM", command, log, ready=lambda: is_listening(port), env=env, cwd=folder)


class _Caller:
    def __init__(self, client, proxy, calls_per_s):
        self._client = client
        self._proxy = psutil.Process(proxy.pid)
        self._gap_s = 1 / calls_per_s
        self._made = 0

    async def cpu_ms(self, body, calls):
        """The proxy's CPU time for each such call, until it has charged them all to the budget."""
        before = self._cpu_s()
        await asyncio.gather(*(self._call(body, number * self._gap_s) for number in range(calls)))
        self._made += calls
        owed = self._made * USAGE["total_tokens"] * USD_A_TOKEN
        async with asyncio.timeout(60):
            while abs(await self._spent() - owed) > USD_A_TOKEN:
                await asyncio.sleep(0.5)
        return 1000 * (self._cpu_s() - before) / calls

    async def _call(self, body, after_s):
        await asyncio.sleep(after_s)
        response = await self._client.post("/chat/completions", json=body | {"model": "mock"})
        assert response.is_success and "Done" in response.text, response.text

    async def _spent(self):
        return (await self._client.get("/provider/budgets")).json()["providers"]["openai"]["spend"]

    def _cpu_s(self):
        return sum(sum(process.cpu_times()[:2]) for process in (self._proxy, *self._proxy.children(recursive=True)))


async def _reply(request):
    """The mock model, in the protocol of OpenAI's chat completions."""
    head = {"id": f"reply-{secrets.token_hex(8)}", "created": 1, "model": "mock"}
    message = {"role": "assistant", "content": "Done with this step. "}
    if not (await request.json()).get("stream"):
        choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
        return web.json_response(head | {"object": "chat.completion", "choices": choices, "usage": USAGE})
    chunks = [{"choices": [{"index": 0, "delta": message}]}] * STREAMED_CHUNKS
    chunks += [{"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}, {"choices": [], "usage": USAGE}]
    lines = [json.dumps(head | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks] + ["[DONE]"]
    return web.Response(text="".join(f"data: {line}\n\n" for line in lines), content_type="text/event-stream")
