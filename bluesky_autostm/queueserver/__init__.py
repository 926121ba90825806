"""A profile for bluesky-queueserver. `python -m bluesky_autostm.queueserver` starts RE Manager with it."""

from bluesky_autostm.extras import require

require("bluesky_queueserver", "queueserver")
