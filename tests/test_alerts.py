"""The alert rules, run by Prometheus's own promtool on made-up scrapes, one a minute from two processes."""

import json
import re
import subprocess

from tests.support.needs import ROOT, program

RULES = ROOT / "docs/examples/alerts.yml"
HEALTHY = {
    "up{}": "1x90",
    "lag_records{}": "500+10x90",
    "events_received_total{}": "0+6000x90",
    'events_rejected_total{reason="invalid_field"}': "0+400x90",
    'archive_failures_total{reason="full"}': "0x60 9x30",
    "stale{}": "0x90",
    "open_gaps{}": "0x90",
    "shortfalls{}": "0x90",
    "clock_age_seconds{}": "60x90",
    "model_age_seconds{}": "3600x90",
    'commit_conflicts_total{role="worker"}': "0x70 3x20",
    'delivery_errors_total{outbox="a"}': "0+1x90",
    'messages_pending{outbox="a"}': "2x90",
    'messages_total{outbox="a",status="delivered"}': "0+9x90",
    'messages_total{outbox="a",status="failed"}': "4x90",
    "triggers_unserved{}": "0x90",
    'destination_disabled{destination="a"}': "0x90",
    'retention_alarm{segment="all"}': "0x90",
}
"""A busy game with some lag, rejections and retries, a restart, and failures of long ago."""
TROUBLES = [
    ({}, None),
    ({"events_received_total{}": "6000+6000x70 0+6000x19"}, None),  # an older backup is restored
    ({'archive_failures_total{reason="full"}': "0x85 9x4"}, None),
    ({'archive_failures_total{reason="full"}': "0x60 2+2x29"}, "ArchiveFailing"),
    ({"stale{}": "0x80 1x9", "open_gaps{}": "0x87 1x2"}, None),
    (dict.fromkeys(HEALTHY, "_"), "NotScraped"),
    (dict.fromkeys(HEALTHY, "_") | {"up{}": "0x90"}, "CannotReachItsServers"),
    ({"lag_records{}": "0+1000x90"}, "Lagging"),
    (
        {
            "lag_records{}": "8x90",
            "events_received_total{}": "9x90",
            'events_rejected_total{reason="invalid_field"}': "_",
        },
        "Lagging",
    ),
    ({"stale{}": "1x90", "clock_age_seconds{}": "0+60x90", "model_age_seconds{}": "200000x90"}, "Stale"),
    ({"open_gaps{}": "0x80 1x9"}, "FeedGap"),
    ({"shortfalls{}": "0x80 1x9"}, "Shortfall"),
    ({"clock_age_seconds{}": "0+60x90"}, "ClockBehind"),
    ({"model_age_seconds{}": "200000x90"}, "NotLearning"),
    ({'events_rejected_total{reason="erased"}': "0+300x90"}, "RejectingEvents"),
    ({'commit_conflicts_total{role="worker"}': "0+1x90"}, "CommitsConflict"),
    ({'messages_total{outbox="a",status="delivered"}': "7x90"}, "DeliveriesStuck"),
    ({'messages_total{outbox="a",status="failed"}': "4x85 5x4"}, "DeliveriesFailed"),
    ({"triggers_unserved{}": "1x90"}, "TriggerUnserved"),
    ({'destination_disabled{destination="a"}': "0x85 1x4"}, "DestinationDisabled"),
    ({'retention_alarm{segment="platform:ios"}': "_x85 1x4"}, "RetentionDropped"),
]


def case(changes, alert):
    series = [
        {"series": "onemore_" + name.replace("{", f'{{job="game",instance="{process}",'), "values": values}
        for name, values in (HEALTHY | changes).items()
        for process in "ab"
    ]
    firing = [{"labels": f'{{alertname="Onemore{alert}"}}', "value": 2 if "Servers" in alert else 1}] if alert else []
    check = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "90m", "exp_samples": firing}
    return {"interval": "1m", "input_series": series, "promql_expr_test": [check]}


def test_each_trouble_fires_its_own_alert_once_and_no_other(tmp_path):
    assert {alert for _, alert in TROUBLES} == {None, *re.findall(r"alert: Onemore(\w+)", RULES.read_text())}
    tests = tmp_path / "tests.json"
    tests.write_text(json.dumps({"rule_files": [str(RULES)], "tests": [case(*each) for each in TROUBLES]}))
    for command in (["check", "rules", "--lint-fatal", RULES], ["test", "rules", tests]):
        done = subprocess.run([program("promtool"), *command], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
