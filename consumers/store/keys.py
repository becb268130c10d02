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
        self.working = self.prefix + "working"
        """Exists while some worker is running."""
        self.archived = self.prefix + "archived"
        """Packed `Progress`: how far the archive has read the log, and its counts."""
        self.rejections = self.prefix + "rejections"
        """Sorted set: the latest packed `KeptRejection`, by their time of receipt."""
        self.letter_case = self.prefix + "letter_case"
        """Hash: how many recent players' UUIDs were sampled, and how many of them are stored in two letter cases."""
        self.player_studies = self.prefix + "player_studies"
        """Hash: the id of the latest snapshot, and a copy of its network and player types."""
        self.campaigns = self.prefix + "{c}:campaigns"
        """Hash: id to JSON."""
        self.running = self.prefix + "{c}:experiments"
        """Sorted set: the campaigns and triggers that are still measured, by the end of their latest window."""
        self.entries_token = self.prefix + "{c}:token"
        """Fences the entries of all experiments, and says until when it is reserved."""
        self.triggers = self.prefix + "{c}:triggers"
        """Hash: id to JSON."""
        self.trigger_entries = self.prefix + "{c}:trigger_entries"
        """Hash: a trigger's id to how many have entered it, in all and on its latest day."""
        self.announced = self.prefix + "{c}:announced"
        """Packed: the alarms and gaps that a message has been queued for."""
        self.stoppages = self.prefix + "{c}:stoppages"
        """Hash: a destination's name to the JSON of its `Stoppage`."""
        self.dispatcher = self.prefix + "dispatcher"
        """JSON, while a dispatcher is running: the names of its destinations."""

    def lease(self, role: str) -> str:
        return f"{self.prefix}lease:{role}"

    def generation(self, number: int) -> str:
        return f"{self.prefix}{number}:"


class ExperimentKeys:
    def __init__(self, game: GameKeys, experiment: str) -> None:
        prefix = f"{game.prefix}{{c}}:experiment:{experiment}:"
        self.entries = prefix + "entries"
        """List: packed `Enrolment`, in the order of entry."""
        self.windows = prefix + "windows"
        """Hash: a digest to that member's latest window and group."""
        self.measurement = prefix + "measurement"
        """Packed `Measurement`: how far it has been measured, and the results."""
        self.outcomes = prefix + "outcomes"
        """List: compressed lists of the `MemberOutcome` that are final."""
        self.settled = prefix + "settled"
        """Sorted set: the players and ends of settled sessions that may lie in a window, by the latest end."""


class OutboxKeys:
    def __init__(self, game: GameKeys, outbox: str) -> None:
        prefix = f"{game.prefix}{{c}}:outbox:{outbox}:"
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
        """Exists while someone holds a cursor into these rows."""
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
        self.position = prefix + "position"
        """That position alone, for those who need no more."""
        self.model = prefix + "model"
        """JSON: what the API needs to score a player."""
        self.days = prefix + "days"
        """Hash: a day to the network's counts of its sessions. Day 0 holds all those too old to keep apart."""
        self.alarms = prefix + "alarms"
        """Packed `RetentionWatch`: the retention alarms, and the evidence behind the next."""


class RankingKeys:
    def __init__(self, generation: str) -> None:
        self._prefix = generation + "{r}:"
        self.expected = self._prefix + "expected"
        """Hash: the start of a digest to the expected sessions of the ranked players whose digests start so."""
        self.regressors = self._prefix + "regressors"
        """JSON: the online regressors' record."""

    def kept(self, ranking: str) -> str:
        """A packed `Ranking`, while someone holds a cursor into it."""
        return f"{self._prefix}kept:{ranking}"
