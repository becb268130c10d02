"""Where a command finds its game definition, its store and its log."""

from dataclasses import dataclass
from pathlib import Path

from schemas import limits
from schemas.errors import BadInput, OnemoreError
from schemas.game import Game, parse_game
from service.bootstrap.encoding import text_encoding

DEFAULT_GAME = Path("game.toml")
UNFINISHED_RESTORE = "unfinished-restore"
"""A file that is in the data folder while a restore is replacing the store."""


@dataclass(frozen=True)
class Settings:
    game: Path | None
    data: Path
    redis: str | None = None
    kafka: str | None = None
    shards: int | None = None
    archive: str | None = None

    @property
    def archive_location(self) -> str:
        """Return the archive's folder or S3 prefix. Raises BadInput where it must be given and is not."""
        if self.archive:
            return self.archive if "://" in self.archive else str(Path(self.archive).absolute())
        if self.kafka and self.redis:
            raise BadInput(
                "With --kafka and --redis, --archive must be given too, because every process needs the same archive "
                "of all events. Name an S3 prefix, as in s3://BUCKET/PREFIX, or a folder if all run on one machine."
            )
        return str((self.data / "archive").absolute())

    @property
    def has_store(self) -> bool:
        """Say whether there may be a store already. It is false when opening one would only create it."""
        return bool(self.redis or self.archive) or any((self.data / part).is_dir() for part in ("redis", "archive"))

    def refuse_unfinished_restore(self) -> None:
        if (self.data / UNFINISHED_RESTORE).exists():
            raise OnemoreError(
                f"A restore to {self.data} has not finished, so the store may be incomplete. Wait for it or, if it was "
                "interrupted, run `onemore restore` again."
            )


def find_game(path: Path | None) -> Path | None:
    return path or (DEFAULT_GAME if DEFAULT_GAME.is_file() else None)


def read_game(path: Path | None) -> Game | None:
    """Read the definition, or return None if no file is named and the current folder has none. Raises BadInput."""
    path = find_game(path)
    return parse_game(read_definition(path), str(path)) if path else None


def read_definition(path: Path) -> str:
    try:
        with path.open("rb") as file:
            saved = file.read(limits.DEFINITION_BYTES + 1)
    except OSError as error:
        raise BadInput(f"Cannot read the game definition {path}: {error.strerror}.") from None
    if len(saved) > limits.DEFINITION_BYTES:
        raise BadInput(f"{path} is over {limits.DEFINITION_BYTES:,} bytes, too large for a game definition.")
    return saved.decode(text_encoding(saved) or "utf-8", errors="replace")
