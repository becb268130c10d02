"""Where a game's log is, in a form that can be handed to another process."""

from pathlib import Path

import msgspec

from consumers.log import Log

KAFKA_SHARDS = 8


class LogAddress(msgspec.Struct, frozen=True):
    folder: str
    """The folder of the embedded logs. It is not used with Kafka."""
    kafka: str | None = None
    private: str = ""
    """The name of a store whose workers have a consumer group to themselves."""

    def open(self, game: str, *, create: bool = False, shards: int | None = None) -> Log:
        """Open the game's log. A missing topic is an error unless `create` is set. `shards` counts for a new log."""
        if self.kafka:
            from consumers.log.kafka.log import KafkaLog

            return KafkaLog(self.kafka, game, (shards or KAFKA_SHARDS) if create else None, private=self.private)
        from consumers.log.embedded import EmbeddedLog

        return EmbeddedLog(Path(self.folder, game), shards or 1)
