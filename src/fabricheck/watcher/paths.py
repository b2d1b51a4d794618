"""Where a watcher keeps its history. A check's options name it too, and need nothing else of the watcher."""

USUAL_STATE = "/var/lib/fabricheck"
HISTORY_FILE = "watch.sqlite"
