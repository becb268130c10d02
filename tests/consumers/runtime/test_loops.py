import threading
from contextlib import closing

from consumers.runtime import loops as module
from consumers.runtime.loops import Loops, note_activity
from consumers.store.server import Server
from tests.support.needs import eventually


def test_a_long_step_is_alive_while_it_makes_progress_and_a_hung_one_is_not(redis, monkeypatch):
    monkeypatch.setattr(module, "_STUCK", 0.5)
    hang = threading.Event()
    with closing(Server(redis.url)) as server, Loops() as loops:

        def long_step():
            while not hang.wait(0.01):
                server.call("GET", "a player")
            return loops.stopping.wait()

        loops.start("ranker", long_step, 0)
        loops.start("hung", loops.stopping.wait, 0)
        eventually(lambda: loops.stuck() == ["hung"], "only the later one to be stuck", timeout=10)
        hang.set()
        eventually(lambda: loops.stuck() == ["ranker", "hung"], "both to be stuck")


def test_an_idle_loop_rests_until_there_is_activity_or_it_must_stop(monkeypatch):
    monkeypatch.setattr(module, "IDLE_AFTER", 0)
    dozing, alert, closed = [], [], []
    with Loops() as loops:
        loops.start("dozing", lambda: dozing.append(1), 0.001, lambda: closed.append(1), idle_rest=600)
        loops.start("alert", lambda: alert.append(1), 0.001)
        eventually(lambda: dozing and len(alert) > 50, "many steps of a loop without an idle rest")
        assert len(dozing) == 1
        eventually(lambda: note_activity() or len(dozing) > 1, "the idle loop to wake")
        monkeypatch.undo()
    assert closed
