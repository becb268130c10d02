"""Commands that keep running: serve, demo and simulate."""

import logging
import os
import sys
from contextlib import suppress
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from schemas.errors import BadInput, Unavailable
from service.cli.options import Host, Port, instant, option, span, store_options
from service.cli.output import progress, say
from service.simulate import Simulated, definition, events

if TYPE_CHECKING:
    from consumers.runtime.loops import Loops
    from service.bootstrap.settings import Settings
    from service.web.access import Keys

_DEMO_PLAYERS, _DEMO_DAYS = 4_000, 60


class ServiceRole(StrEnum):
    api = "api"
    worker = "worker"
    trainer = "trainer"


IngestKey = Annotated[
    list[str] | None, option("ingest-key", "Accept this key for publishing events. It may be repeated.", "KEY")
]
ReadKey = Annotated[list[str] | None, option("read-key", "Accept this key for reading. It may be repeated.", "KEY")]
CampaignKey = Annotated[
    list[str] | None,
    option("campaign-key", "Accept this key for reading and for making campaigns. It may be repeated.", "KEY"),
]
AdminKey = Annotated[
    list[str] | None, option("admin-key", "Accept this key for every route. It may be repeated.", "KEY")
]


@store_options(shards=True)
def serve(
    role: Annotated[
        list[ServiceRole] | None, option("role", "Run only this role. By default, all three run. It may be repeated.")
    ] = None,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    *,
    settings: "Settings",
    tick_every: Annotated[
        str | None,
        option(
            "tick-every",
            "Move the watermark this often. The default is 1m, or churn_after / 60 if that is less.",
            "SPAN",
        ),
    ] = None,
    ingest_key: IngestKey = None,
    read_key: ReadKey = None,
    campaign_key: CampaignKey = None,
    admin_key: AdminKey = None,
    no_keys: Annotated[bool, option("no-keys", "Let any program on this machine in, without a key.")] = False,
    cors_origin: Annotated[
        list[str] | None,
        option("cors-origin", "Accept events from web pages of this origin. It may be repeated.", "ORIGIN"),
    ] = None,
    destination: Annotated[
        list[str] | None,
        option(
            "destination",
            "Let triggers send messages to this address, which is a URL or kafka:TOPIC. It may be repeated.",
            "NAME=ADDRESS",
        ),
    ] = None,
    alarms_to: Annotated[
        str | None, option("alarms-to", "Send retention alarms, gaps and shortfalls to this destination.", "NAME")
    ] = None,
    tls_cert: Annotated[Path | None, option("tls-cert", "Serve HTTPS, with this PEM certificate.", "FILE")] = None,
    tls_key: Annotated[
        Path | None, option("tls-key", "Read the certificate's private key from this file.", "FILE")
    ] = None,
) -> None:
    """Run the service: the API, a worker and the trainer.

    Unless it is given keys, it makes them in the data folder. `onemore keys` prints them.
    """
    from consumers.messaging.destinations.settings import DestinationSettings
    from service.bootstrap.system import open_system
    from service.server import serving
    from service.server.credentials import complete_keys
    from service.server.tls import tls_context
    from service.web.cors import parse_origin

    roles = role or list(ServiceRole)
    keys = _given_keys(ingest_key, read_key, campaign_key, admin_key)
    keyless = no_keys and not keys
    if no_keys and keys:
        logging.getLogger("onemore").warning("--no-keys is ignored, because keys were given too.")
    every = span("tick-every", tick_every) if tick_every else None
    origins, tls = [parse_origin(each) for each in cors_origin or ()], tls_context(tls_cert, tls_key)
    destinations = DestinationSettings.parse(destination or (), os.environ, settings.kafka, alarms_to)
    with (
        suppress(KeyboardInterrupt),
        serving.listening(host, port, keyless=keyless) as listener,
        open_system(settings) as system,
    ):
        if not keyless:
            keys = complete_keys(keys, settings, system, serves_api=ServiceRole.api in roles)

        def started(_: "Loops") -> None:
            address = serving.address_of(listener, tls)
            say(f"Onemore serves {system.namespace.current().game.name} ({', '.join(roles)}) at {address}")
            # Any output but a terminal may be a log, which more people read than may sign in.
            if ServiceRole.api in roles and keys.readers and sys.stdout.isatty():
                with suppress(Unavailable):  # A full Redis must not keep the service from answering.
                    say(f"Sign in with this link, which works once: {serving.sign_in_link(system, keys, address)}")

        serving.serve(
            system,
            listener,
            roles,
            keys,
            every,
            started,
            cors_origins=origins,
            destinations=destinations,
            tls=tls,
        )


def demo(
    host: Host = "127.0.0.1",
    port: Port = 8000,
    ingest_key: IngestKey = None,
    read_key: ReadKey = None,
    campaign_key: CampaignKey = None,
    admin_key: AdminKey = None,
) -> None:
    """Run everything with a simulated game that keeps playing.

    Its data is in a temporary folder, which is deleted when it stops.
    """
    import tempfile

    from consumers.models.ranking import keys_of
    from consumers.runtime.wall_clock import now
    from consumers.store.players import read_players
    from consumers.store.ranking import read_ranking, select
    from schemas.filters import Filters
    from schemas.times import SECOND
    from service.bootstrap.settings import Settings
    from service.bootstrap.system import open_system
    from service.server import serving
    from service.simulate.crm import HEAD_START, PLAN, Crm
    from service.simulate.sender import Sender

    keys, end = _given_keys(ingest_key, read_key, campaign_key, admin_key), now()
    sender = Sender("showcase", _DEMO_PLAYERS, _DEMO_DAYS, 1, end, follow=True)
    with (
        suppress(KeyboardInterrupt),
        serving.listening(host, port, keyless=not keys) as listener,
        tempfile.TemporaryDirectory(prefix="onemore-") as data,
        open_system(Settings(definition("showcase"), Path(data))) as system,
        Crm(sender.nudge) as crm,
    ):
        say(f"Loading {_DEMO_DAYS} days of a simulated puzzle game with {_DEMO_PLAYERS:,} players...", aside=True)
        system.may_have_readers = False
        with progress("Learning") as advance:
            sender.send_history(system, advance, end - HEAD_START)
            crm.start_trigger(system, end - HEAD_START)
            sender.send_history(system)
        system.may_have_readers = True
        store = system.namespace.current()
        ranking = read_ranking(store)
        assert ranking
        rows = select(store, ranking, Filters(max_risk=0.7, min_sessions=3)).rows(0, 1)
        [example] = read_players(store, keys_of(rows))
        assert example

        def started(loops: "Loops") -> None:
            loops.start("simulator", lambda: sender.send_due(system), 0.2)
            address = serving.address_of(listener)
            say(
                f"Dashboard: {address}/",
                f"A player:  curl {address}/v1/risk/{example.id}",
                f"A trigger: {address}/triggers/{PLAN.id}",
                "Stop with Ctrl-C.",
            )

        serving.serve(system, listener, list(ServiceRole), keys, 10 * SECOND, started, destinations=crm.destinations)


def _given_keys(
    ingest: list[str] | None, read: list[str] | None, campaign: list[str] | None, admin: list[str] | None
) -> "Keys":
    """Collect the keys that were given.

    An empty value, which a script passes for a variable that is not set, is no key.
    """
    from service.web.access import Keys

    return Keys(*([key for key in given or () if key] for given in (ingest, read, campaign, admin)))


@store_options(shards=True)
def simulate(
    name: Annotated[
        Simulated, typer.Argument(metavar="GAME", help="Simulate this game: football, puzzle or showcase.")
    ],
    players: Annotated[int, option("players", "Simulate this many players.", "N", min=1, max=10**7)] = 2_000,
    days: Annotated[int, option("days", "Simulate this many days of history.", "D", min=1, max=3650)] = 60,
    seed: Annotated[int, option("seed", "The same seed and --until give the same events.", "S", min=0)] = 1,
    until: Annotated[
        str | None,
        option(
            "until", "End the history at this time. The default is last midnight in UTC, or now with --send.", "TIME"
        ),
    ] = None,
    send: Annotated[bool, option("send", "Load the events into the store, as `import` would.")] = False,
    follow: Annotated[bool, option("follow", "After --send, keep playing in real time.")] = False,
    show_definition: Annotated[
        bool, option("definition", "Print the game's game.toml in place of its events.")
    ] = False,
    *,
    settings: "Settings",
) -> None:
    """Write a simulated game's events as JSON Lines, or send them."""
    import msgspec

    from consumers.runtime.wall_clock import now
    from schemas.times import DAY

    if follow and not send:
        raise BadInput("--follow keeps sending events to a store, so it needs --send too.")
    end = instant("until", until) if until else now() if send else now() // DAY * DAY
    if show_definition:
        sys.stdout.write(definition(name).read_text(encoding="utf-8"))
    elif not send:
        lines = (msgspec.json.encode(event) + b"\n" for event in events(name, players, end - days * DAY, end, seed))
        sys.stdout.buffer.writelines(lines)
    else:
        from consumers.runtime.loops import Loops
        from service.bootstrap.system import open_system
        from service.simulate.sender import Sender

        with open_system(replace(settings, game=settings.game or definition(name))) as system:
            sender = Sender(name, players, days, seed, end, follow=follow)
            with progress("Learning") as advance:
                report = sender.send_history(system, advance)
            say(f"Applied {report.applied:,} events of the simulated game.")
            if follow:
                with suppress(KeyboardInterrupt), Loops() as loops:
                    loops.start("simulator", lambda: sender.send_due(system), 0.2)
                    while True:
                        loops.wait(1)
