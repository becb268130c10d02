"""Every Redis key. Keys that are committed together share a hash tag, so Redis Cluster needs nothing more.

A game's state is one *generation*. `onemore rebuild` fills the next beside it, and keys without one outlive that.
"""

GAMES = "om:games"
"""Set: the names of the games in this Redis."""
NAME = "om:name"
"""A random name, which tells an embedded Redis from those of other machines."""


class GameKeys:
    def __init__(self, name: str) -> None:
        self.prefix = f"om:{name}:"
        self.identity = self.prefix + "identity"
        """JSON: the format, the definition, the log and the live generation."""
        self.upgrading = self.prefix + "upgrading"
        """JSON, until an upgrade has finished: the identity that the store had in its older format."""
        self.working = self.prefix + "working"
        """Exists while some worker is running."""
        self.sign_ins = self.prefix + "{s}:sign_ins"
        """Sorted set: the digests of the dashboard's sessions, by the time at which each expires."""
        self.sign_in_links = self.prefix + "{s}:sign_in_links"
        """Sorted set: the digests of unused sign-in links, by the time at which each expires."""
        self.made_keys = self.prefix + "{s}:made_keys"
        """A digest of the data folder's keys, if an API process on Kafka has served with them."""
        self.archived = self.prefix + "archived"
        """Packed `Progress`: how far the archive has read the log, and its counts."""
        self.rejections = self.prefix + "rejections"
        """Sorted set: the latest packed `KeptRejection`, by their time of receipt."""
        self.tombstones_applied = self.prefix + "tombstones_applied"
        """The number of the archive's tombstones that have been applied to the rejections."""
        self.letter_case = self.prefix + "letter_case"
        """Hash: how many recent players' UUIDs were sampled, and how many of them are stored in two letter cases."""
        self.player_studies = self.prefix + "player_studies"
        """Hash: the id of the latest snapshot, and a copy of its network and player types."""
        self.messaging = self.prefix + "{c}:copy:"
        """The prefix of the copy of the archive's experiments and messages, which is restored as a whole."""
        self.ledger = self.messaging + "ledger"
        """The stamp that says which of the archive's commits that copy equals."""
        self.ledger_lease = self.prefix + "{c}:lease"
        """Held by whoever writes that copy. It lies among the keys that the `api` role may write."""
        self.campaigns = self.messaging + "campaigns"
        """Hash: a name to the JSON of a `StoredCampaign`."""
        self.triggers = self.messaging + "triggers"
        """Hash: a name to the JSON of a `StoredTrigger`."""
        self.running = self.messaging + "running"
        """Sorted set: the campaigns and triggers that are still measured, by the end of their latest window."""
        self.measurements = self.messaging + "measurements"
        """Hash: an experiment's name to the JSON of its `Measurement`."""
        self.announced = self.messaging + "announced"
        """Packed: the alarms and gaps that a message has been queued for."""
        self.stoppages = self.messaging + "stoppages"
        """Hash: a destination's name to the JSON of its `Stoppage`."""
        self.dispatcher = self.prefix + "dispatcher"
        """JSON, while a dispatcher is running: the names of its destinations."""

    def windows(self, experiment: str) -> str:
        """Hash: a member's digest to their latest window and their group."""
        return f"{self.messaging}windows:{experiment}"

    def lease(self, role: str) -> str:
        return f"{self.prefix}lease:{role}"

    def generation(self, number: int) -> str:
        return f"{self.prefix}{number}:"


class OutboxKeys:
    def __init__(self, game: GameKeys, outbox: str) -> None:
        prefix = f"{game.messaging}outbox:{outbox}:"
        self.messages = prefix + "messages"
        """Hash: id to a packed `QueuedMessage`."""
        self.due = prefix + "due"
        """Sorted set: ids, by the wall-clock time of their next attempt."""
        self.counts = prefix + "counts"
        """Hash: how many have ended in each way, and the last error."""
        self.statuses = prefix + "statuses"
        """Hash: a digest to the status of that player's latest message."""
        self.recent = prefix + "recent"
        """List: the latest attempts, newest first."""
        self.unarchived = prefix + "unarchived"
        """List: packed `Ended`, for the messages whose end the archive does not have yet."""


class ShardKeys:
    def __init__(self, generation: str, shard: int) -> None:
        self.prefix = f"{generation}{{{shard}}}:"
        self.token = self.prefix + "token"
        self.state = self.prefix + "state"
        """Packed `ShardState`: the log position, the watermark and the totals."""
        self.player = (self.prefix + "p:").encode()
        """Followed by the digest of the id: a packed `Player`."""
        self.changed = self.prefix + "changed"
        """Set: the digests of the players whom commits have written since the ranking took them."""
        self.taken = self.prefix + "taken"
        """Set: those that it is working on."""
        self.ranking = self.prefix + "ranking"
        """Packed `ShardHeader`."""
        self.scoring = self.prefix + "scoring"
        """Packed `Scoring`: the timeline and the model that the header's sums are of."""
        self.risks = self.prefix + "risks"
        """Packed `StoredRisks`."""

    def ranked_rows(self, log: str) -> str:
        """List: compressed chunks of rows."""
        return f"{self.prefix}ranked:{log}"

    def paged(self, log: str) -> str:
        """Return the key that exists while someone holds a cursor into these rows."""
        return f"{self.prefix}paged:{log}"

    def ids(self, day: int) -> str:
        """Hash: the number of a bucket to the joined 8-byte hashes of some of the ids of that day's events."""
        return f"{self.prefix}ids:{day}"


class ModelKeys:
    def __init__(self, generation: str) -> None:
        prefix = generation + "{m}:"
        self.token = prefix + "token"
        self.learned = prefix + "learned"
        """Packed `TrainerState`: the trainer's position and statistics."""
        self.model = prefix + "model"
        """JSON: what the API needs to score a player."""
        self.days = prefix + "days"
        """Hash: a day to the network's counts of its sessions. Day 0 holds all those too old to keep apart."""
        self.alarms = prefix + "alarms"
        """Packed `RetentionWatch`: the retention alarms, and the evidence behind the next."""
        self.uncounted = prefix + "uncounted"
        """JSON: the events that are not play, and the money that is left out."""


class RankingKeys:
    def __init__(self, generation: str) -> None:
        self._prefix = generation + "{r}:"
        self.expected = self._prefix + "expected"
        """Hash: the start of a digest to the expected sessions of the ranked players whose digests start so."""
        self.regressors = self._prefix + "regressors"
        """JSON: the online regressors' record."""

    def kept(self, ranking: str) -> str:
        """Return the key of a packed `Ranking`, which is kept while someone holds a cursor into it."""
        return f"{self._prefix}kept:{ranking}"
