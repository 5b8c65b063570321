"""What the soak's processes have seen, in a file that they share."""

import collections
import json
import re

# What a client may be told while there are faults, and a pattern for it.
REFUSALS = {
    "server away": "cannot reach kerfd|Connection refused|Connection reset|Broken pipe|"
    "closed connection without response|502: Bad Gateway",
    # Only if nothing listens there: a replica must get over a lost reply by itself.
    "bucket away": "the bucket is unavailable.*Could not connect",
    "disk full": "No space left|disk filled up|is the disk full",
    "weight asked for again": "the store lacks weight",
    "budget or overload": r"limits\.(graph_memory_bytes|memory_bytes|compiles|transforms)",
}


class Journal:
    def __init__(self, path):
        self._path = path
        path.touch()

    def note(self, kind, *details):
        """One appending write, which a kill cannot tear."""
        with self._path.open("a") as file:
            file.write(json.dumps([kind, *details]) + "\n")

    def note_error(self, error, context):
        kinds = [kind for kind, pattern in REFUSALS.items() if re.search(pattern, str(error))]
        if kinds:
            self.note("refused", kinds[0])
        else:
            self.note("failed", f"{context}{type(error).__name__}: {error}"[:600])

    def read(self, kind):
        """The details of each such note, in order."""
        start = json.dumps([kind])[:-1]
        with self._path.open() as file:
            whole = (line for line in file if line.startswith(start) and line.endswith("\n"))
            return [tuple(json.loads(line)[1:]) for line in whole]

    def count(self, kind):
        return dict(collections.Counter(details[0] for details in self.read(kind)))
