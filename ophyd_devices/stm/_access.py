"""Lets one plan, one device object and one process use a microscope at a time."""

import hashlib
import json
import logging
import threading
import weakref
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from platformdirs import user_state_path

from ._caller import Plan, calling_plan
from .errors import InUse

logger = logging.getLogger(__package__)

_LOCK_WAIT_S = 0.2  # outlasts another program's brief check


def state_file(source: str, suffix: str) -> Path:
    """Return the path of a file that this account keeps about one instrument."""
    address = source.partition(",")[0]  # a spare port does not make it another instrument
    return user_state_path("bluesky-autostm") / f"{hashlib.sha256(address.encode()).hexdigest()[:16]}{suffix}"


def save_state(path: Path, record: dict[str, Any]) -> None:
    """Replace such a file in one step. A full disk must not stop a run, which has the record in memory."""
    try:
        draft = path.with_suffix(".new")
        draft.write_text(json.dumps(record, default=float))
        draft.replace(path)
    except OSError as error:
        logger.debug("The operator's settings are kept in memory only: %s", error)


class Access:
    """A lock file against other device objects and processes, and an owner against other RunEngines."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._lock = FileLock(state_file(source, ".lock"), timeout=_LOCK_WAIT_S, thread_local=False)
        self._owner: Plan | None = None
        self._refused: weakref.WeakSet[Plan | threading.Thread] = weakref.WeakSet()
        self._warned = False

    @property
    def is_another_plan(self) -> bool:
        """Whether the caller is a second plan. Direct calls pass, so that an operator can always step in."""
        plan, owner = calling_plan(), self._owner
        return bool(plan and owner and plan is not owner and not owner.done())

    def admit(self) -> None:
        """Make the calling plan the owner until it ends, or raise `InUse`."""
        if self.is_another_plan:
            raise self.in_use("another plan")
        self._owner = calling_plan() or self._owner

    def refuse_staging(self) -> InUse:
        """Note the caller, whose wrapper will go on to unstage what it never staged."""
        self._refused.add(calling_plan() or threading.current_thread())
        return self.in_use("a run that has staged it")

    def may_unstage(self) -> bool:
        caller = calling_plan() or threading.current_thread()
        refused = caller in self._refused
        self._refused.discard(caller)
        return not (refused or self.is_another_plan)

    def lock(self) -> None:
        """Take the lock file, or raise `InUse`. The system frees it when this process ends, however."""
        try:
            if not self._lock.is_locked:
                self._lock.acquire()
        except Timeout:
            raise self.in_use("another program or device object") from None
        except OSError as error:  # a full or read-only disk must not block the way to a safe state
            if not self._warned:
                logger.warning("Cannot mark %s as in use (%s). Start no second run.", self._source, error)
            self._warned = True

    def unlock(self) -> None:
        self._lock.release()

    def in_use(self, user: str) -> InUse:
        return InUse(f"{self._source} is in use by {user}. Wait for it to end, or abort it there.")
