import pytest


@pytest.fixture(autouse=True)
def _no_handover(monkeypatch):
    monkeypatch.setattr("consumers.jobs.rebuild.HANDOVER", 0)
