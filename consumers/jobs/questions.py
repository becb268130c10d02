"""Answers analysts' questions in a process of its own, which runs only when nothing else wants the processor.

In the API's process a query would hold the interpreter lock and every core, and risk answers would wait for it. The
parent sends each question through a socket, and the child exits when that closes or has long been silent.
"""

import logging
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from consumers.archive import Archive
from consumers.archive.engine import scratch_path
from consumers.history import open_history
from consumers.history.budget import past_time_limit, within_limits
from consumers.players.timeline import GameTimeline
from consumers.runtime.logs import configure_logging, logging_in_force
from schemas import limits
from schemas.errors import BadInput, OnemoreError, TooCostly, Unavailable
from schemas.game import Game

logger = logging.getLogger("onemore")
_IDLE_SECONDS = 600
_GRACE_SECONDS = 10
"""The child stops a query itself at the time limit. It is killed if it has not answered this much later."""
_STARVED_SECONDS, _STARVED_SHARE = 2.0, 0.25


class Question(NamedTuple):
    """A call of `function(history, timeline, *arguments)`."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    game: Game
    timeline: GameTimeline

    def answer(self, archive: Archive) -> Any:
        """Answer it in this process, within the limits of a query."""
        with open_history(archive, self.game) as history, within_limits(history.db):
            return self.function(history, self.timeline, *self.arguments)


class _StarvedError(Exception):
    """Other work has left the child too little of the processor."""


class QuestionProcess:
    """The parent's side. It starts the child when there is a question, and one thread uses it at a time."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._pipe: Connection | None = None
        self._scratch = Path()
        self._replace_at = 0.0
        self._yields = False

    def answer(self, question: Question, archive: Archive) -> Any:
        """Return the answer, or raise the OnemoreError that the question raised.

        On a machine that has no idle time the child would never finish, so it is then replaced with one that has an
        ordinary share for a few minutes. A process cannot raise its own priority again.
        """
        if not self._child or self._child.poll() is not None or time.monotonic() > self._replace_at:
            self._start(yields=hasattr(os, "SCHED_IDLE"))
        try:
            failure, answer = self._exchange(question, archive)
        except _StarvedError:
            self._start(yields=False)
            failure, answer = self._exchange(question, archive)
        if self._yields:
            self._replace_at = time.monotonic() + _IDLE_SECONDS / 2  # That is well before it would exit by itself.
        if failure:
            raise failure(*answer)
        return answer

    def close(self) -> None:
        """Kill the process, with any question that it is answering."""
        if self._child and self._pipe:
            self._pipe.close()
            self._child.kill()  # It writes nothing but scratch files.
            shutil.rmtree(self._scratch, ignore_errors=True)
            threading.Thread(target=self._child.wait, name="question-reaper", daemon=True).start()
        self._child = self._pipe = None

    def _start(self, *, yields: bool) -> None:
        self.close()
        self._replace_at = time.monotonic() + _IDLE_SECONDS / 2
        # Its scratch files lie among this process's, so they are removed however either of the two ends.
        self._scratch = scratch_path()
        self._scratch.mkdir()
        ours, theirs = socket.socketpair()
        with theirs:
            # A group of its own keeps Ctrl-C from the child. A new session would also give it a fair share of its own.
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), *logging_in_force()],
                stdin=subprocess.DEVNULL,
                env=os.environ | {"TMPDIR": str(self._scratch)},
                pass_fds=[theirs.fileno()],
                process_group=0,
            )
        self._pipe = Connection(ours.detach())
        self._yields = False
        if yields and sys.platform == "linux":
            with suppress(OSError):  # A sandbox may forbid it.
                os.sched_setscheduler(self._child.pid, os.SCHED_IDLE, os.sched_param(0))
                self._yields = True

    def _exchange(self, question: Question, archive: Archive) -> tuple[type[Exception] | None, Any]:
        assert self._child
        assert self._pipe
        deadline = time.monotonic() + limits.QUESTION_SECONDS + _GRACE_SECONDS
        try:
            self._pipe.send((archive.location, archive.game, tuple(question)))
            used = self._cpu_seconds()
            while not self._pipe.poll(_STARVED_SECONDS):
                before, used = used, self._cpu_seconds()
                if self._yields and used - before < _STARVED_SHARE * _STARVED_SECONDS:
                    raise _StarvedError
                if time.monotonic() > deadline:
                    self.close()
                    raise past_time_limit()
            reply: tuple[type[Exception] | None, Any] = self._pipe.recv()
        except (EOFError, OSError):
            self.close()
            raise Unavailable("The process that answers questions was killed, perhaps for want of memory.") from None
        return reply

    def _cpu_seconds(self) -> float:
        if not (self._child and self._yields):
            return 0
        user, system = Path(f"/proc/{self._child.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def _serve(pipe: Connection) -> None:
    archive = None
    while pipe.poll(_IDLE_SECONDS):
        location, name, question = pipe.recv()
        reply: tuple[type[Exception] | None, Any]
        try:
            archive = archive or Archive.open(location, name)
            reply = None, Question(*question).answer(archive)
        except OnemoreError as problem:
            # Subclasses have constructors of their own, so only the kind and the lines travel.
            kind = next(each for each in (BadInput, TooCostly, Unavailable, OnemoreError) if isinstance(problem, each))
            reply = kind, problem.lines
        except Exception as error:
            logger.exception("A question failed unexpectedly.")
            reply = RuntimeError, [f"The question raised {type(error).__name__}."]
        pipe.send(reply)


if __name__ == "__main__":
    _descriptor, *_logging = sys.argv[1:]
    configure_logging(*_logging)  # type: ignore[arg-type]
    with suppress(EOFError, ConnectionError):  # The parent has gone.
        _serve(Connection(int(_descriptor)))
