"""The errors that a user is meant to read. Each gives the fact, the likely cause and the remedy."""


class OnemoreError(Exception):
    """Something that only the user can put right. Shown as a message, never as a traceback.

    Each argument is one line of the message. A newline inside an argument is taken for users' text, and is escaped.
    """

    @property
    def lines(self) -> list[str]:
        return [str(each) for each in self.args] or [""]

    def __str__(self) -> str:
        return "\n".join(self.lines)


class BadInput(OnemoreError):
    """A mistake in a file, in the game definition or on the command line."""


class TooCostly(OnemoreError):
    """A question went past its limit of time or memory. Asking again will not help, but a narrower question may."""


class Unavailable(OnemoreError):
    """Redis or the log is out of reach or full. Trying again later may succeed."""


class Rejected(Exception):
    """An event that cannot be counted. `code` is stable; `message` names the field and the cause."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
