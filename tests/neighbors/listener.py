"""`python -m tests.neighbors.listener IN OUT`: a 0MQ proxy, and all our callbacks on the far side of it.

It leaves what they make in the working folder, and ends after one whole run.
"""

import json
import sys
import threading
from pathlib import Path

from bluesky.callbacks.zmq import Proxy, RemoteDispatcher

from bluesky_autostm import AtomsCallback, LiveView, Notifier, QualityCallback, catalog_writer, open_catalog
from bluesky_autostm.callbacks import ProgressCallback


def main(in_address, out_address):
    threading.Thread(target=Proxy(in_address, out_address).start, daemon=True).start()
    catalog = open_catalog("catalog")
    quality, atoms, view = QualityCallback(), AtomsCallback(catalog), LiveView("live.png")
    notifier = Notifier(Path("message.txt").write_text)
    dispatcher = RemoteDispatcher(out_address)
    dispatcher.subscribe(lambda name, doc: Path("listening").touch(), "event")
    for callback in (catalog_writer(catalog), quality, atoms, view, notifier, ProgressCallback()):
        dispatcher.subscribe(callback)

    started = set()
    dispatcher.subscribe(lambda name, doc: started.add(doc["uid"]), "start")
    dispatcher.subscribe(lambda name, doc: doc["run_start"] in started and sys.exit(), "stop")
    try:
        dispatcher.start()
    finally:
        scores = {f"{item.stream} {item.index}": item.quality.score for item in quality.results}
        Path("scores.json").write_text(json.dumps(scores))
        atoms.wait()
        notifier.wait()
        view.wait(240)
        view.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
