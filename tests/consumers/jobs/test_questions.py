"""Questions keep to their limits, and give the same answers and errors from a process of their own."""

import os
from contextlib import closing

import pytest

from consumers.history.choice import PlayerChoice
from consumers.jobs import questions
from schemas import limits
from schemas.errors import BadInput, TooCostly
from tests.support.counts import analytics
from tests.support.pipeline import event


def run_sql(history, _, query):
    return history.db.execute(query).fetchall()


def test_a_query_past_its_time_or_memory_is_refused_and_the_next_is_answered(make_pipeline, monkeypatch):
    counts = analytics(make_pipeline().send(event("p", 0)).work())
    with monkeypatch.context() as patch:
        patch.setattr(limits, "QUESTION_SECONDS", 0.05)
        with pytest.raises(TooCostly, match=r"time limit of 0\.05 seconds"):
            counts.ask(run_sql, "SELECT sum(hash(range)) FROM range(1000000000000000)")
    with pytest.raises(TooCostly, match="of memory"):
        counts.ask(run_sql, "SET memory_limit = '30MB'; SELECT len(list(range)) FROM range(100000000)")
    assert counts.activity().totals[0].active == 1


def test_a_process_of_its_own_gives_the_same_answers_even_when_it_is_starved(make_pipeline, monkeypatch, tmp_path):
    pipeline = make_pipeline().send(*(event(f"p{number}", number, country=number % 2) for number in range(5))).work()
    choice = PlayerChoice(split="country")
    expected = analytics(pipeline).cohorts(choice)
    monkeypatch.setattr("service.queries.analytics.OWN_PROCESS_FROM", 0)
    # No child can use so many cores, so the first seems starved, where the system lets it yield at all.
    monkeypatch.setattr(questions, "_STARVED_SECONDS", 0.01)
    monkeypatch.setattr(questions, "_STARVED_SHARE", 10 * os.cpu_count())
    monkeypatch.setattr(questions.Question, "answer", lambda *_: pytest.fail("It ran in the API's process."))
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    with closing(analytics(pipeline)) as counts:
        assert counts.cohorts(choice) == expected
        with pytest.raises(BadInput, match="Did you mean 'country'"):
            counts.cohorts(PlayerChoice(split="contry"))
        pipeline.send(event("q", 4)).work()
        assert counts.activity().totals[0].active == 6
    assert not list(scratch.iterdir())
