import json
import re
import shutil
import sys
import urllib.parse
from pathlib import Path

import pytest
import yaml

from spamfilter.metrics.kinds import registered
from tests.support.mail import ham, message, spam, write_folder
from tests.support.product import fetch
from tests.support.servers import Server
from tests.support.system import ROOT, eventually, run

RULES = ROOT / "config/prometheus"
DASHBOARD = json.loads((ROOT / "config/grafana/spamfilter.json").read_text())


def rules(name):
    return yaml.safe_load((RULES / name).read_text())["groups"][0]["rules"]


def test_every_query_returns_data_from_a_real_prometheus(need, trained, scratch, running):
    need("prometheus", "promtool")
    folder = write_folder(scratch / "teach", [])
    settings = {"feedback.spam_folders": [folder], "categories": {"Birds": []}}
    trained.metrics_port = 9825
    trained.start(settings | {"metrics": "127.0.0.1:9825"})
    prometheus = running(Server(shutil.copytree(RULES, scratch / "prometheus")))
    config = prometheus.directory / "prometheus.yml"
    config.write_text(config.read_text().replace("15s", "500ms"))
    prometheus.port = 9090
    prometheus.command = (
        "prometheus",
        f"--config.file={config}",
        "--storage.tsdb.path=data",
        "--web.listen-address=127.0.0.1:9090",
    )
    prometheus.start()
    (folder / "missed").write_bytes(trained.deliver(ham(98)))
    queries = [
        target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", [])
    ]
    queries = [q.replace("$instance", ".*").replace("$__rate_interval", "1m") for q in queries]
    queries += [rule[key] for rule in rules("recording.yml") for key in ("record", "expr")]
    # An alert's query is empty unless it fires, so this asks for what it compares.
    conditions = [
        part
        for rule in rules("alerts.yml")
        for part in re.split(r" and | or \(| unless ", rule["expr"])
    ]
    queries += [re.sub(r" [>=]=? [\d.]+\)?$", "", condition) for condition in conditions]

    def has_data(query):
        status, text = fetch(
            f"http://127.0.0.1:9090/api/v1/query?query={urllib.parse.quote(query)}"
        )
        return status == 200 and any(
            r["value"][1] != "NaN" for r in json.loads(text)["data"]["result"]
        )

    def all_have_data():
        for content in (ham(99), spam(99), message("birds")):
            trained.send(content)
        queries[:] = [query for query in queries if not has_data(query)]
        print("without data:", queries)
        return not queries

    eventually(all_have_data, 60)
    assert run("promtool", "check", "metrics", input=trained.get("/metrics")[1]) == ""


def test_each_alert_fires_and_rests(need, scratch):
    need("promtool")
    # For each alert: series that are the same in both cases, then well and unwell values.
    messages, live = "spamfilter_messages_total", "spamfilter_live_messages"
    once_in_ten_minutes = " ".join(f"{n}x9" for n in range(150))
    cases = {
        "SpamfilterDown": ({}, 'up{job="spamfilter"}', "1x1500", "0x1500"),
        "SpamfilterNextHopFailing": (
            {f'{messages}{{action="accepted"}}': "0+9x1500"},
            "spamfilter_relay_errors_total{}",
            once_in_ten_minutes,
            "0+1x1500",
        ),
        "SpamfilterNextHopFailing on a quiet site": (
            {f'{messages}{{action="accepted"}}': "7x1500"},
            "spamfilter_relay_errors_total{}",
            "3x1500",
            once_in_ten_minutes,
        ),
        "SpamfilterClamdDown": (
            {'spamfilter_virus_scans_total{outcome="clean"}': "0+9x1500"},
            'spamfilter_virus_scans_total{outcome="failed"}',
            once_in_ten_minutes,
            "0+1x1500",
        ),
        "SpamfilterClamdDown on a quiet site": (
            {'spamfilter_virus_scans_total{outcome="clean"}': "7x1500"},
            'spamfilter_virus_scans_total{outcome="failed"}',
            "3x1500",
            once_in_ten_minutes,
        ),
        "SpamfilterMailUnscanned": (
            {'spamfilter_unscanned_total{reason="authenticated"}': "0+9x1500"},
            'spamfilter_unscanned_total{reason="no-model"}',
            "0x1500",
            "0+1x1500",
        ),
        "SpamfilterSlowScans": (
            {
                f'spamfilter_scan_seconds_bucket{{le="{le}"}}': "0+100x1500"
                for le in ("1.0", "+Inf")
            },
            'spamfilter_scan_seconds_bucket{le="0.1"}',
            "0+100x1500",
            "0+90x1500",
        ),
        "SpamfilterModelNotReady": ({}, "spamfilter_model_ready{}", "1x1500", "0x1500"),
        "SpamfilterFeedbackStalled": (
            {},
            "spamfilter_feedback_lag_seconds{}",
            "3x1500",
            "0+60x1500",
        ),
        "SpamfilterFeedbackUnreadable": (
            {},
            "spamfilter_feedback_unreadable{}",
            "0x1500",
            "1x1500",
        ),
        "SpamfilterLedgerLagging": ({}, "spamfilter_ledger_lag_seconds{}", "0x1500", "0+60x1500"),
        "SpamfilterFalsePositivesRising": (
            {f'{live}{{outcome="true_negative"}}': "2000x1500"},
            f'{live}{{outcome="false_positive"}}',
            "6x1500",
            "20x1500",
        ),
        "SpamfilterSpamShareShifted": (
            {f'{messages}{{verdict="ham"}}': "0+10x1500"},
            f'{messages}{{verdict="spam"}}',
            "0+2x1500",
            "0x1400 0+100x100",
        ),
        "SpamfilterAccountStopped": (
            {},
            "spamfilter_stolen_logins_total{}",
            "2x1500",
            "0x1450 1x50",
        ),
        "SpamfilterDnsFailing": (
            {'spamfilter_dns_queries_total{outcome="answered"}': "0+10x1500"},
            'spamfilter_dns_queries_total{outcome="failed"}',
            "0+1x1500",
            "0+50x1500",
        ),
        "SpamfilterDnsListUnusable": ({}, "spamfilter_dns_list_unusable{}", "0x1500", "1x1500"),
        "SpamfilterHistoryLosingRows": (
            {},
            'spamfilter_history_rows_total{outcome="lost"}',
            "2x1500",
            "0x1450 1x50",
        ),
    }
    assert {case.split()[0] for case in cases} == {rule["alert"] for rule in rules("alerts.yml")}
    tests = [
        {
            "name": f"{alert} fires {count} times",
            "interval": "1m",
            "input_series": [
                {"series": s, "values": v} for s, v in (fixed | {series: values}).items()
            ],
            "promql_expr_test": [
                {
                    "expr": f'count(ALERTS{{alertname="{alert.split()[0]}", alertstate="firing"}})'
                    " or vector(0)",
                    "eval_time": "1470m" if "x14" in both[1] else "130m",
                    "exp_samples": [{"labels": "{}", "value": count}],
                }
            ],
        }
        for alert, (fixed, series, *both) in cases.items()
        for count, values in enumerate(both)
    ]
    files = [str(RULES / name) for name in ("recording.yml", "alerts.yml")]
    suite = {"rule_files": files, "evaluation_interval": "5m", "tests": tests}
    (scratch / "suite.yml").write_text(yaml.safe_dump(suite))
    assert "SUCCESS" in run("promtool", "test", "rules", scratch / "suite.yml")


def test_the_dashboards_panels_are_distinct_and_do_not_overlap():
    panels = DASHBOARD["panels"]
    boxes = [panel["gridPos"] for panel in panels]
    cells = [(b["x"] + x, b["y"] + y) for b in boxes for x in range(b["w"]) for y in range(b["h"])]
    assert len(cells) == len(set(cells))
    assert max(x for x, _ in cells) == 23
    assert len({panel["id"] for panel in panels}) == len(panels)
    assert all(
        p["targets"] and p["datasource"]["uid"] == "${datasource}"
        for p in panels
        if p["type"] != "row"
    )
    assert [variable["name"] for variable in DASHBOARD["templating"]["list"]] == [
        "datasource",
        "instance",
    ]


def test_the_heatmap_shows_our_buckets_as_they_are():
    heatmaps = [panel for panel in DASHBOARD["panels"] if panel["type"] == "heatmap"]
    assert [panel["options"]["calculate"] for panel in heatmaps] == [False]


def test_the_manual_covers_every_metric_and_alert():
    page = (ROOT / "docs/reference/metrics.md").read_text()
    names = [f"`{metric.name.removeprefix('spamfilter_')}`" for metric in registered]
    names += [f"`{rule['alert']}`" for rule in rules("alerts.yml")]
    assert [name for name in names if name not in page] == []


@pytest.mark.parametrize("drop_ins", [(), ("read-mailboxes.conf", "spool.conf")])
def test_the_unit_is_valid_and_hardened(need, scratch, drop_ins):
    need("systemd-analyze")
    text = "".join(
        (ROOT / "systemd" / name).read_text() for name in ("spamfilter.service", *drop_ins)
    )
    unit = scratch / "spamfilter.service"
    unit.write_text(text.replace("/opt/spamfilter/bin", str(Path(sys.executable).parent)))
    assert run("sh", "-c", f"systemd-analyze verify {unit} 2>&1") == ""
    report = run("systemd-analyze", "security", "--offline=true", unit)
    assert float(re.search(r"exposure level for \S+ ([\d.]+)", report)[1]) <= 2.0
