"""The dispatcher's real parts in the test's own thread, on a wall clock that the test moves."""

from contextlib import ExitStack

from consumers.destinations.settings import DestinationSettings
from consumers.jobs.experiments import members
from consumers.jobs.ranker import Ranker
from consumers.jobs.triggers.alerts import queue_alerts
from consumers.jobs.triggers.courier import Courier
from consumers.jobs.triggers.entry import TriggerEntry
from consumers.jobs.triggers.gate import Gate, LogEnd
from consumers.store.outbox import Outbox
from consumers.store.triggers import create_trigger, read_trigger
from schemas.times import SECOND
from schemas.trigger import TriggerPlan
from tests.support.pipeline import at
from tests.support.receiver import SIGNED, Receiver


class Dispatch(ExitStack):
    def __init__(self, pipeline, days):
        super().__init__()
        self.pipeline, self.store, self.now = pipeline, pipeline.store, at(days)
        self.receiver = self.enter_context(Receiver())
        self.gate = Gate(pipeline.namespace, lambda: self.now)
        self.restart()

    def restart(self):
        """As a new process, which remembers nothing."""
        settings = DestinationSettings.parse([f"crm={self.receiver.url}"], SIGNED, None, "crm")
        self.entries = [TriggerEntry(self.gate, ["crm"], state) for state in ("active", "churned")]
        self.courier = Courier(self.gate, "crm", settings.open("crm"), alarms=True)
        self.callback(self.courier.close)

    def make(self, name="winback", **plan):
        self.now += 1
        return create_trigger(self.store, TriggerPlan(id=name, destination="crm", **plan), self.now)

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
        queue_alerts(self.gate.look())
        return self

    def deliver(self, after=0):
        self.now += round(after * SECOND)
        self._see_the_log()
        while self.courier.step():
            pass
        return self

    def group(self, group, name="winback"):
        return sorted(player.id for _, player in members(self.store, f"trigger/{name}", group))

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
