"""Tell someone who is not at the microscope how a run ended."""

import logging
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from event_model import DocumentRouter

from bluesky_autostm.extras import require
from bluesky_autostm.model import RESULT, Result
from bluesky_autostm.views.words import headline, summary

logger = logging.getLogger(__name__)

Target = Callable[[str], object] | str | Sequence[str]

_DEADLINE_S = 30.0  # how long a message on its way may keep the program from exiting


class Notifier(DocumentRouter):
    """Sends one message when a run finishes, fails or needs help.

    Sending happens in the background, and its failure is only logged.

    Parameters
    ----------
    target
        A function of the message's text, or one or more Apprise URLs for e-mail and chat.

    Examples
    --------
    >>> RE.subscribe(Notifier(print))  # doctest: +SKIP
    """

    def __init__(self, target: Target) -> None:
        super().__init__()
        self._deliver = target if callable(target) else _by_apprise(target)
        self._deliveries: list[threading.Thread] = []
        self._starts: dict[str, Mapping[str, Any]] = {}  # of the open runs, by uid
        self._result_descriptors: dict[str, str] = {}  # the run of each
        self._results: dict[str, Result] = {}

    def start(self, doc: Any) -> None:
        if doc.get("parent_uid") not in self._starts:  # a night sends one message, and its steps none
            self._starts[doc["uid"]] = doc

    def descriptor(self, doc: Any) -> None:
        if doc["name"] == RESULT and "autostm_format" in self._starts.get(doc["run_start"], ()):
            self._result_descriptors[doc["uid"]] = doc["run_start"]

    def event(self, doc: Any) -> Any:
        if uid := self._result_descriptors.pop(doc["descriptor"], None):
            self._results[uid] = Result.from_data(doc["data"])

    def stop(self, doc: Any) -> None:
        if (start := self._starts.pop(doc["run_start"], None)) is None:
            return
        result, status = self._results.pop(doc["run_start"], None), doc["exit_status"]
        # A run can still fail after its result, as when storing that fails.
        if result and (status == "success" or result.outcome != "success"):
            self.tell(start, result)
        else:
            self.send(start, f"ended with status {status}", doc.get("reason", ""))

    def tell(self, start: Mapping[str, Any], result: Result) -> None:
        """Send the result of the run with this start document."""
        self.send({"uid": result.uid, **start}, headline(result), summary(result))

    def wait(self) -> None:
        """Wait, for a bounded time, until the messages so far have been delivered."""
        for delivery in self._deliveries:
            delivery.join()

    def send(self, start: Mapping[str, Any], outcome: str, body: str) -> None:
        """Send any message about the run with this start document."""
        sample = f" on {start['sample']}" if start.get("sample") else ""
        title = " ".join(f"{start.get('plan_name', 'A run')}{sample}: {outcome}".split())
        text = f"{title}\n{body}\nRun: {start.get('uid') or 'not stored'}"
        if sys.is_finalizing():  # a thread would never start, and waiting for it would hang the program
            return
        # The sender may hang for ever; the thread that waits for it holds the program open only so long.
        sender = threading.Thread(target=self._attempt, args=(text,), daemon=True)
        waiter = threading.Thread(target=sender.join, args=(_DEADLINE_S,), daemon=False)
        sender.start()
        if not threading.main_thread().is_alive():  # Python is exiting, and waits for no more threads
            sender.join(_DEADLINE_S)
            return
        waiter.start()
        self._deliveries = [*filter(threading.Thread.is_alive, self._deliveries), waiter]

    def _attempt(self, text: str) -> None:
        try:
            self._deliver(text)
        except Exception as error:
            logger.warning("A notification was not delivered: %s", error)


def _by_apprise(urls: str | Sequence[str]) -> Callable[[str], None]:
    apprise = require("apprise", "notify")
    services = apprise.Apprise()
    for number, url in enumerate([urls] if isinstance(urls, str) else urls, start=1):
        if not services.add(url):  # a URL holds a password or token, so the message does not repeat it
            raise ValueError(
                f"Notification URL {number} is not one that Apprise knows. "
                "Use a form such as mailtos://USER:PASSWORD@HOST or slack://TOKEN, or give a function."
            )

    def deliver(text: str) -> None:
        title, _, body = text.partition("\n")
        if not services.notify(title=title, body=body, body_format=apprise.NotifyFormat.TEXT):
            raise OSError("the service refused it, or could not be reached")

    return deliver
