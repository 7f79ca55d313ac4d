"""Holds infra/ and the manual to the product. `infra/check` runs each format's own tool."""

import json
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from importlib.resources import files
from pathlib import Path

import httpx
import pytest
import typer.main
import yaml
from aiokafka import AIOKafkaProducer
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from prometheus_client.parser import text_string_to_metric_families

from goalguard.cli.main import app
from goalguard.clock import now_ms
from goalguard.settings import SECRETS, Settings, from_variables
from goalguard_schemas.topics import DECISIONS, EVENTS, TOPICS
from tests.gateway.host import Host
from tests.services import COMPOSE, wait_for

ROOT = Path(__file__).parents[2]
INFRA = ROOT / "infra"
RULES = yaml.safe_load((INFRA / "prometheus/alerts.yml").read_text())["groups"][0]["rules"]
DEPENDENCIES = [*map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])]
SETTINGS = from_variables({f"GOALGUARD_{name.upper()}": "set" for name in Settings.model_fields})
VARIABLES = {f"GOALGUARD_{name.upper()}" for name in [*SETTINGS, *(f"{s}_file" for s in SECRETS)]}


def commands():
    for service in yaml.safe_load((INFRA / "compose.yaml").read_text())["services"].values():
        if service["image"] == "goalguard":
            yield service["command"]
    for name in ("worker", "gateway"):
        workload = next(yaml.safe_load_all((INFRA / f"kubernetes/{name}.yaml").read_text()))
        yield workload["spec"]["template"]["spec"]["containers"][0]["args"]


@pytest.mark.parametrize("words", list(commands()), ids=" ".join)
def test_each_container_runs_a_real_command(words):
    command, words = typer.main.get_command(app), list(words)
    while hasattr(command, "commands"):
        command = command.get_command(None, words.pop(0))
    assert command.make_context("goalguard", words).args == []


def test_each_variable_is_a_real_setting():
    used = {name for file in INFRA.rglob("*.yaml") for name in re.findall(r"GOALGUARD_\w+", file.read_text())}
    assert {"GOALGUARD_KAFKA"} <= used <= VARIABLES


def test_containers_run_the_kafka_that_the_manual_names():
    [version] = re.findall(r"kafka-clients:(\S+)", (files("goalguard.local") / "kafka-jars.txt").read_text())
    assert yaml.safe_load(COMPOSE.read_text())["services"]["kafka"]["image"] == f"apache/kafka:{version}"
    assert f"Apache Kafka {version.rpartition('.')[0]}" in (ROOT / "docs/kafka.md").read_text()


def test_both_ways_of_scraping_give_the_jobs_that_the_rules_name():
    jobs = {job for rule in RULES for job in re.findall(r'job="(.+?)"', rule["expr"])}
    scrapes = yaml.safe_load((INFRA / "prometheus/prometheus.yml").read_text())["scrape_configs"]
    assert {scrape["job_name"] for scrape in scrapes} == jobs

    objects = [each for file in (INFRA / "kubernetes").iterdir() for each in yaml.safe_load_all(file.read_text())]
    [monitor] = [each["spec"] for each in objects if each["kind"] == "ServiceMonitor"]
    scraped = {
        service["metadata"]["name"]
        for service in objects
        if service["kind"] == "Service"
        and monitor["selector"]["matchLabels"].items() <= service["metadata"].get("labels", {}).items()
        and monitor["endpoints"][0]["port"] in [port["name"] for port in service["spec"]["ports"]]
    }
    assert scraped == jobs


def test_the_images_lock_has_every_dependency_at_a_version_that_fits():
    locked = dict(re.findall(r"^([\w.-]+)==(\S+)", (INFRA / "requirements.txt").read_text(), re.MULTILINE))
    unmet = {each.name for each in DEPENDENCIES if each.name not in locked or locked[each.name] not in each.specifier}
    assert unmet == {"pip", "py-rattler"}, "run infra/lock"  # only `up` and `demo` use these


def test_every_library_that_the_source_imports_is_declared():
    source = "\n".join(file.read_text() for file in (ROOT / "streams").rglob("*.py"))
    imported = set(re.findall(r"^ *(?:from (?=\S+ import )|import )(\w+)", source, re.MULTILINE))
    # The demo and scripts bring the harness's SDK themselves.
    libraries = imported - sys.stdlib_module_names - {"goalguard", "goalguard_schemas", "deepseek_harness"}
    providers = packages_distributions()
    needed = {canonicalize_name(providers[library][0]) for library in libraries}
    assert {"fastapi"} <= needed <= {canonicalize_name(each.name) for each in DEPENDENCIES}


@pytest.fixture(scope="module")
def stack(make_stack):
    policy = "limits: {maxGoalRounds: 3}\nbudgets:\n  - {name: daily, window: day, maxTokens: 1000000000}\n"
    with make_stack(policy=policy) as running:
        yield running


def queries():
    """Each query of the alert rules and the dashboard, with its title and the labels that its text for people shows."""
    for rule in RULES:
        yield rule["alert"], rule["expr"], re.findall(r"\$labels\.(\w+)", str(rule["annotations"]))
    for panel in json.loads((INFRA / "grafana/goalguard.json").read_text())["panels"]:
        for query in panel.get("targets", ()):
            yield panel["title"], query["expr"], re.findall(r"{{(\w+)}}", query["legendFormat"])


def test_each_metric_and_label_in_the_rules_and_the_dashboard_is_exported(stack):
    late = {"goalguard_budget_limit", "goalguard_worker_lag_records", "goalguard_spend_usd_total"}

    def exported():
        labels = {}
        for part in stack.parts:
            page = httpx.get(f"{part.url}/metrics", headers={"authorization": f"Bearer {stack.token('viewer')}"})
            for family in text_string_to_metric_families(page.raise_for_status().text):
                for sample in family.samples:
                    labels.setdefault(sample.name, set()).update(sample.labels)
        return late <= labels.keys() and labels

    with Host(stack.url, stack.token("instance")) as host:
        host.send({"type": "nonsense"})  # refusals have no sample until there is one
        host.session().goal().gate(usage={"own/one": [1000, 0, 0, 0]})
        labels = wait_for(exported, "the metrics that appear with a budget and the first lag reading")
    labels["up"] = set()  # Prometheus makes this one itself
    for title, query, shown in queries():
        metrics = re.findall(r"\b(?:goalguard_\w+|process_\w+|up\b)", query)
        matched = re.findall(r"(\w+)[=!][=~]?\"", query)
        grouped = [name for names in re.findall(r"by \((.+?)\)", query) for name in names.split(", ")]
        assert metrics and set(metrics) <= set(labels), title
        assert {*matched, *grouped, *shown} <= {"job", "instance"}.union(*(labels[name] for name in metrics)), title


def test_the_manual_names_every_alert_and_topic():
    manual = (ROOT / "docs/operations.md").read_text() + (ROOT / "docs/kafka.md").read_text()
    names = [rule["alert"] for rule in RULES] + [topic.suffix for topic in TOPICS]
    assert [name for name in names if f"`{name}`" not in manual] == []


async def test_the_manuals_report_is_answered_when_another_producer_writes_it(stack):
    manual = (ROOT / "docs/kafka.md").read_text()
    [key] = re.findall(r"Its key is `(.+?)`", manual)
    [example] = re.findall(r"```json(.+?)```", manual, re.DOTALL)
    event = json.loads(example) | {"received": now_ms(), "at": now_ms()}
    async with AIOKafkaProducer(bootstrap_servers=stack.settings.kafka, compression_type="zstd") as producer:
        await producer.send_and_wait(EVENTS.name(stack.settings.prefix), json.dumps(event).encode(), key.encode())

    def gate_answers():
        answers = [json.loads(record.value) for record in stack.records(DECISIONS) if record.key == key.encode()]
        return [answer for answer in answers if answer["gate"] == 1]

    answer = wait_for(gate_answers, "an answer")[0]
    assert (answer["meter"], answer["decision"]["code"]) == ("m1", "round-budget")
