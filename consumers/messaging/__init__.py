"""Campaigns, triggers and their messages.

A campaign and a trigger are one kind of experiment: players enter a treated group or a holdout, and each has a window
in which to return. A campaign enrols its members once, and a trigger enrols them continuously and messages them.

`ledger` makes every change durable in the archive, and keeps Redis a cache of it. `enrolment` decides who may enter,
for `campaigns` and `triggers`, and `results` says who came back. `courier` delivers messages to `destinations` while
the `gate` is open.
"""
