import re

import pytest
from prometheus_client import REGISTRY

from consumers.runtime import metrics
from consumers.runtime.metrics import timed
from tests.support.needs import ROOT
from tests.support.pipeline import event


def seconds(role, stage, figure="sum"):
    return REGISTRY.get_sample_value(f"onemore_stage_seconds_{figure}", {"role": role, "stage": stage}) or 0


def test_each_moment_counts_for_the_innermost_stage_even_if_it_fails(monkeypatch):
    monkeypatch.setattr(metrics, "perf_counter", iter([0, 1, 3, 7, 15, 31, 63, 127]).__next__)

    @timed("test", "middle")
    def middle():
        with timed("test", "inner"):
            raise KeyError

    with timed("test", "outer"):
        with pytest.raises(KeyError):
            middle()
        with timed("test", "inner"):
            pass
    found = [seconds("test", stage) for stage in ("outer", "middle", "inner")]
    assert found == pytest.approx([1 + 16 + 64, 2 + 8, 4 + 32])


def test_each_stage_that_the_manual_names_is_timed(make_pipeline):
    manual = (ROOT / "docs/reference/operations.md").read_text()
    named = re.findall(r"(worker|archiver|trainer)'s are (`[^.]*)", manual)
    stages = [(role, stage) for role, text in named for stage in re.findall(r"`(\w+)`", text)]
    assert len(named) == 3
    before = {each: seconds(*each, "count") for each in stages}
    make_pipeline().send(event("a", 0), event("b", 0)).erase("b", 1).tick(30).work().train()
    # The rest are loops of a running service.
    untimed = {each[1] for each in stages if seconds(*each, "count") == before[each]}
    assert untimed == {"rank", "trim", "predict", "measure", "maintain"}
