"""Prometheus metrics of triggers and their messages. They are read from the store, so every process gives the same."""

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from consumers.store.destinations import is_disabled
from consumers.store.experiments import list_triggers, read_dispatcher
from consumers.store.namespace import Store
from consumers.store.outbox import ALARMS, Outbox


def trigger_metrics(store: Store) -> list[Metric]:
    entries = CounterMetricFamily("onemore_trigger_entries", "Players who have entered.", labels=["trigger", "group"])
    ended = CounterMetricFamily("onemore_messages", "Messages, by how they ended.", labels=["outbox", "status"])
    pending = GaugeMetricFamily("onemore_messages_pending", "Messages that wait to be delivered.", labels=["outbox"])
    errors = CounterMetricFamily("onemore_delivery_errors", "Attempts to deliver that failed.", labels=["outbox"])
    triggers, dispatcher = list_triggers(store), read_dispatcher(store)
    for trigger in triggers:
        entries.add_metric([trigger.plan.id, "treated"], trigger.counts.treated)
        entries.add_metric([trigger.plan.id, "holdout"], trigger.counts.holdout)
    for name in (ALARMS, *(trigger.name for trigger in triggers)):
        messages = Outbox(store, name).deliveries(recent=False)
        pending.add_metric([name], messages.pending)
        errors.add_metric([name], messages.errors)
        for status in ("delivered", "failed", "dropped"):
            ended.add_metric([name, status], getattr(messages, status))
    served = dispatcher.destinations if dispatcher else []
    unserved = sum(not trigger.paused and trigger.plan.destination not in served for trigger in triggers)
    text = "Triggers that are not paused, and whose destination no running trainer has."
    disabled = GaugeMetricFamily("onemore_destination_disabled", "1 if a 410 has disabled it.", labels=["destination"])
    for name in served:
        disabled.add_metric([name], is_disabled(store, name))
    return [entries, ended, pending, errors, disabled, GaugeMetricFamily("onemore_triggers_unserved", text, unserved)]
