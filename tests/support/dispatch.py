"""The dispatcher's real parts in the test's own thread, on a wall clock that the test moves."""

from contextlib import ExitStack

from consumers.jobs.ranker import Ranker
from consumers.messaging.alerts import queue_alerts
from consumers.messaging.courier import Courier, archive_deliveries, set_stoppage
from consumers.messaging.destinations.settings import DestinationSettings
from consumers.messaging.enrolment import delete_experiment, members
from consumers.messaging.gate import Gate, LogEnd
from consumers.messaging.results import measure_all
from consumers.messaging.triggers import TriggerEntry, create_trigger, pause_trigger
from consumers.store.experiments import read_results, read_trigger
from consumers.store.outbox import Outbox
from schemas.times import SECOND
from schemas.trigger import TriggerPlan
from tests.support.pipeline import at
from tests.support.receiver import SIGNED, Receiver


class Dispatch(ExitStack):
    def __init__(self, pipeline, days):
        super().__init__()
        self.pipeline, self.now = pipeline, at(days)
        self.receiver = self.enter_context(Receiver())
        self.gate = Gate(pipeline.namespace, lambda: self.archive, lambda: self.now)
        self.restart()

    @property
    def store(self):
        return self.pipeline.store

    @property
    def archive(self):
        return self.pipeline.system.archive

    def restart(self):
        """As a new process, which remembers nothing."""
        settings = DestinationSettings.parse([f"crm={self.receiver.url}"], SIGNED, None, "crm")
        self.entries = [TriggerEntry(self.gate, ["crm"], state) for state in ("active", "churned")]
        self.courier = Courier(self.gate, "crm", settings.open("crm"), alarms=True)
        self.callback(self.courier.close)

    def make(self, name="winback", **plan):
        self.now += 1
        return create_trigger(self.store, self.archive, TriggerPlan(id=name, destination="crm", **plan), self.now)

    def pause(self, name="winback", paused=True):
        pause_trigger(self.store, self.archive, name, paused=paused)

    def delete(self, name="winback"):
        delete_experiment(self.store, self.archive, read_trigger(self.store, name))

    def enable(self):
        set_stoppage(self.store, self.archive, "crm", None)

    def record(self):
        """Archive how the messages have ended."""
        archive_deliveries(self.gate)
        return self

    def results(self, name="winback"):
        measure_all(self.store, self.archive)
        return read_results(self.store, read_trigger(self.store, name))

    def advance(self, days, *events, gaps=(), rank=True):
        """To that day, with these events and with somebody at play, who is in no list."""
        self.now = at(days)
        bystander = {"player_id": "bystander", "name": "play", "time": self.now}
        self.pipeline.send(*events, bystander).tick(days, *gaps).work()
        if rank:
            Ranker(self.store).rank()
        return self

    def enter(self):
        self._see_the_log()
        for entry in self.entries:
            entry.step()
        queue_alerts(self.gate)
        return self

    def deliver(self, after=0):
        self.now += round(after * SECOND)
        self._see_the_log()
        while self.courier.step():
            pass
        return self

    def group(self, group, name="winback"):
        return sorted(player.id for _, player in members(self.store, self.archive, f"trigger/{name}", group))

    def entered(self, name="winback"):
        return sorted(self.group("treated", name) + self.group("holdout", name))

    def deliveries(self, name="winback"):
        return Outbox(self.store, read_trigger(self.store, name).name).deliveries()

    def counts(self, name="winback"):
        """Those that are not 0."""
        found = self.deliveries(name).model_dump(include={"delivered", "pending", "failed", "dropped"})
        return {status: count for status, count in found.items() if count}

    def _see_the_log(self):
        self.gate.note(LogEnd(self.now, self.pipeline.log.offset_ranges()))
