"""Taking, loading and editing the states of iterators."""

import itertools
import json
import zlib

from support import values


def state_after(dataset, steps):
    with iter(dataset) as elements:
        assert len(list(itertools.islice(elements, steps))) == steps
        return json.loads(json.dumps(elements.state_dict()))


def resumed(dataset, state, steps=None):
    with iter(dataset) as elements:
        elements.load_state_dict(state)
        return values(itertools.islice(elements, steps))


def edited(state, **changes):
    """The state with these changes, and the checksum that docs/reference/stored-formats.md describes."""
    body = {key: value for key, value in {**state, **changes}.items() if key != "checksum"}
    return {**body, "checksum": zlib.crc32(json.dumps(body, sort_keys=True, separators=(",", ":")).encode())}
