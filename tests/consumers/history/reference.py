"""Puts records into an archive, and computes the same players one event at a time, with the worker's own functions."""

import json
from collections import defaultdict
from tempfile import NamedTemporaryFile

from consumers.archive import SENT_COLUMNS, Link, Tombstone
from consumers.history.players import build_players
from consumers.history.sessions import player_chunks, read_sessions
from consumers.log.partitioning import address, digest, player_key
from consumers.players.apply import apply, apply_traits
from consumers.players.fold import fold
from consumers.players.links import LinkState, alias
from consumers.players.merge import merge, without_play
from consumers.players.nested import lift
from consumers.players.player import SentAs
from consumers.players.rules import Rules
from schemas.events import guest_twin, parse_event, spelling_of
from schemas.times import DAY


def archive_records(archive, records, **options):
    """Add records, given as they would be sent but with times in microseconds, in one batch."""
    rows = [
        {"type": "event", "source": "live", "time_estimated": False, "maybe_guest": False}
        | record
        | {"properties": json.dumps(record.get("properties", {}))}
        | {"events": json.dumps(record["events"]) if "events" in record else None}
        for record in records
    ]
    types = SENT_COLUMNS | {"time": "BIGINT", "received": "BIGINT"}
    with archive.connect() as db, NamedTemporaryFile("w") as file:
        file.writelines(f"{json.dumps(row)}\n" for row in rows)
        file.flush()
        db.execute(
            f"""CREATE TABLE sent AS
            SELECT * REPLACE (make_timestamptz(time) AS time, make_timestamptz(time) AS received)
            FROM read_json($path, format = 'newline_delimited', columns = {types})""",
            {"path": file.name},
        )
        return archive.add_events(db, "sent", horizon=8 * DAY, **options)


def accepted_links(records):
    """Return the account and the time of each guest's first claim."""
    links = {}
    for record in records:
        if "player_id" in record and "guest_id" in record:
            links.setdefault(record["guest_id"], (record["player_id"], record["time"]))
    return links


def archive_links(archive, links):
    archive.add_links(
        Link(address(guest), address(account), time, player_key(guest_twin(guest)))
        for guest, (account, time) in links.items()
    )


def erase(archive, player_ids, time):
    archive.add_erasures(Tombstone(digest(each), 0, time) for each in player_ids)


def rebuilt_players(history, fold_until):
    players = [
        player
        for chunk in player_chunks(history)
        for player in build_players(history, chunk, read_sessions(history, chunk), fold_until)
    ]
    assert len({player.id for player in players}) == len(players)
    return {player.id: player for player in players}


class Reference:
    """The players that these records make, when each is applied to its own id and links then merge those."""

    def __init__(self, game, records, links):
        self.rules = Rules(game)
        self.links = links
        self.accounts = {each["player_id"] for each in records if "player_id" in each and not each.get("maybe_guest")}
        self.unusable = defaultdict(dict)
        self.records = defaultdict(list)
        """The records of each player, with those of their guests."""
        for record in records:
            self.records[self.owner(self.stored_id(record))].append(record)

    def guest_id(self, spelling):
        return guest_twin(spelling) if spelling in self.accounts else spelling

    def stored_id(self, record):
        return record.get("player_id") or self.guest_id(record["guest_id"])

    def owner(self, stored_id):
        is_guest = stored_id not in self.accounts and spelling_of(stored_id) in self.links
        return self.links[spelling_of(stored_id)][0] if is_guest else stored_id

    def player(self, player_id, until=None):
        """Return one player with nothing folded, from their records up to a time."""
        players = {player_id: self.rules.new_player(player_id)}
        self.unusable[player_id] = {}
        for record in self.records[player_id]:
            if until is None or record["time"] <= until:
                own = self.stored_id(record)
                players[own] = self._take(players.get(own) or self.rules.new_player(own), record, player_id)
        account = players.pop(player_id)
        for guest in players.values():
            account = merge(account, guest, self.rules)
        return account

    def stored(self, fold_until):
        """Return all that the worker would store, by id."""
        players = {player_id: self.player(player_id) for player_id in self.records}
        for player in players.values():
            fold(player, fold_until, self.rules)
        for spelling, (account, _) in self.links.items():
            guest = self.guest_id(spelling)
            players[guest] = alias(guest, address(account), 0, self.rules)
            players[account].guests[address(spelling)] = (
                LinkState.LINKED if guest == spelling else LinkState.LINKED_TWIN
            )
        for record in (record for own in self.records.values() for record in own):
            if "player_id" in record and "guest_id" in record:
                players[record["player_id"]].guests.setdefault(address(record["guest_id"]), LinkState.REFUSED)
        for player in players.values():
            player.sent_as = self.sent_as(player)
        return players

    def sent_as(self, player):
        if player.id in self.accounts:
            return SentAs.ACCOUNT
        records = [record for own in self.records.values() for record in own]
        if any(each.get("player_id") == player.id for each in records):
            return SentAs.GUEST if player.account else SentAs.UNKNOWN
        spelling = spelling_of(player.id)
        naming = [each for each in records if each.get("guest_id") == spelling]
        is_bare = all(each["type"] == "link" and each["player_id"] != spelling for each in naming)
        return SentAs.LINK_ONLY if is_bare else SentAs.GUEST

    def event(self, record):
        event = parse_event(json.dumps(record).encode(), record["time"])
        lift([event.properties, *(inner.get("properties") for inner in event.inner or ())], self.rules.nested)
        return event

    def _take(self, player, record, owner):
        rules = self.rules
        if record.get("type") == "traits":
            traits = dict(record["properties"])
            lift([traits], rules.nested)
            excluded = rules.exclusion and rules.exclusion.met_by_traits(spelling_of(player.id), traits)
            apply_traits(player, record["time"], traits, rules)
        else:
            event = self.event(record)
            excluded = rules.exclusion and rules.exclusion.met_by_event(event)
            if not event.link:
                apply(player, event, rules, self.unusable[owner])
        if excluded or player.excluded:
            player = without_play(player, rules)
            player.excluded = True
        return player
