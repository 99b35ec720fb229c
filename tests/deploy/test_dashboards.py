"""The dashboards, against a real Prometheus that scrapes a live cluster."""

import json
import re
import runpy

import pytest

from tests.support.harness import PATIENCE, ROOT, wait_until
from tests.support.scraping import CHART, RULES, Port, Prometheus, promtool

DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in (CHART / "dashboards").glob("*.json")}
QUERIES = [t["expr"] for one in DASHBOARDS.values() for panel in one["panels"] for t in panel.get("targets", ())]
MANUAL = "".join((ROOT / "docs/reference" / page).read_text() for page in ("metrics.md", "alerts.md"))


def metrics_in(text):
    return {re.sub("_(bucket|sum|count)$", "", name) for name in re.findall(r"\ballotment_\w+", text)}


def test_the_dashboards_are_current():
    for path, text in runpy.run_path(ROOT / "scripts/dashboards.py")["dashboard_texts"]().items():
        assert path.read_text() == text, "run scripts/dashboards.py"


@pytest.mark.parametrize("name", ["overview", "nodes"])
def test_a_dashboard_defines_its_variables_and_names_no_data_source_of_its_own(name):
    text = json.dumps(DASHBOARDS[name])
    defined = {variable["name"] for variable in DASHBOARDS[name]["templating"]["list"]}
    assert {"datasource", "group"} <= defined == set(re.findall(r"\$\{?([a-z]\w*)", text))
    assert set(re.findall(r'"prometheus", "uid": "([^"]*)"', text)) == {"${datasource}"}


def test_every_alert_has_a_runbook_line_and_is_in_the_manual_with_its_metrics():
    assert all(rule["annotations"]["runbook"] and f"`{name}`" in MANUAL for name, rule in RULES.items())
    assert metrics_in(json.dumps([QUERIES, RULES])) <= metrics_in(MANUAL)


def as_grafana_sends(query, group=".*"):
    for name, value in {"namespace": ".*", "group": group, "node": ".*", "__rate_interval": "2m"}.items():
        query = query.replace(f"${name}", value)
    return query


@pytest.mark.full
def test_prometheus_scrapes_a_live_cluster_and_every_query_returns_data(cluster):
    leader, standby, *of_nodes = ports = [Port() for _ in range(5)]
    for name, group, port in zip("abc", ("cpu", "cpu", "spare"), of_nodes, strict=True):
        cluster.node(name, "cpu=4,memory=4GiB,gpu=1", "--group", group, "--dedicated", *port.flags, wait=False)
    first = cluster.dispatcher(*leader.flags)
    cluster.dispatcher(*standby.flags, wait_for="standing by")
    prometheus, client = Prometheus(cluster, ports), cluster.client
    wait_until(lambda: len(client.nodes()) == 3)
    on_cpu = {"groups": ["cpu"]}
    content = {
        "groups": {"gpu": {"node": {"capacity": {"gpu": 2}}}},
        "jobs": [{"name": f"train-{n}", "task": "echo", "needs": {"gpu": 1}, "groups": ["gpu"]} for n in range(6)],
        "services": [
            {"name": "db", "task": "hold", "args": ["db"], "replicas": 2, "promotion": {"count": 1}, **on_cpu}
        ],
        "rollouts": [
            {
                "name": "patch",
                "targets": ["web1", "web2"],
                "steps": [
                    {"name": "first", "task": "echo", **on_cpu},
                    {"name": "last", "task": "hold", "args": ["last"], **on_cpu},
                ],
            }
        ],
    }
    applied = cluster.allot("apply", "-", input=json.dumps(content))
    assert applied.returncode == 0, applied.stderr

    unanswered = {as_grafana_sends(query) for query in QUERIES}

    def all_answered():
        client.submit("echo", needs={"cpu": 1, "memory": "1GiB", "gpu": 1}, **on_cpu).result(PATIENCE)
        unanswered.difference_update([query for query in unanswered if prometheus.values(query)])
        return not unanswered

    try:
        wait_until(all_answered)
    except AssertionError:
        pytest.fail(f"no data for {unanswered}")

    for variable in (variable for one in DASHBOARDS.values() for variable in one["templating"]["list"]):
        if variable["name"] in ("group", "node"):
            selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", as_grafana_sends(variable["query"])).groups()
            found = prometheus.api(f"label/{label}/values", **{"match[]": selector})
            assert set(found) == {"group": {"cpu", "gpu", "spare"}, "node": {"a", "b", "c"}}[label]
    for query in (t["expr"] for panel in DASHBOARDS["nodes"]["panels"] for t in panel.get("targets", ())):
        narrowed = as_grafana_sends(query, group="spare")
        chosen = wait_until(lambda narrowed=narrowed: prometheus.api("query", query=narrowed)["result"], narrowed)
        assert {series["metric"]["node"] for series in chosen} == {"c"}, query
    assert {rule["health"] for rule in prometheus.api("rules")["groups"][0]["rules"]} == {"ok"}

    facts = {
        "sum(allotment_jobs_waiting)": [6],
        'max(allotment_group_nodes_needed{group="gpu"})': [3],
        "sum(allotment_nodes)": [3],
        "sum(allotment_service_replicas_healthy)": [2],
        "sum(allotment_service_promoted)": [1],
        'sum(allotment_rollout_targets{state="running"})': [2],
        'sum(allotment_rollout_steps{outcome="ok"})': [2],
        "sum(allotment_leader)": [1],
    }
    wait_until(lambda: {query: prometheus.values(query) for query in facts} == facts)
    assert leader.total("service_promotions_total") == 1
    served = ""
    for port in ports:
        promtool("check", "metrics", input=(text := port.text()))
        served += text
    assert metrics_in(served) == metrics_in(MANUAL)
    top = cluster.allot("top").stdout
    assert re.search(r"^db +running +2/2 +[ab]$", top, re.M) and re.search(r"^patch +running +last", top, re.M), top

    first.kill()
    standby.wait_for("jobs_waiting", 6)
    wait_until(lambda: prometheus.values("count(allotment_leader)") == [1])
    wait_until(lambda: {query: prometheus.values(query) for query in facts} == facts)
    assert standby.total("service_promotions_total") == 0


def test_the_overview_calls_the_same_jobs_stuck_as_the_alert_does():
    panels = DASHBOARDS["overview"]["panels"]
    (stuck,) = (panel["targets"][0]["expr"] for panel in panels if panel["title"] == "Stuck jobs")
    assert re.search('reason=~"[^"]*"', RULES["AllotmentJobsCannotRun"]["expr"])[0] in stuck
