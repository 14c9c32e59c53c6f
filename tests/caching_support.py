"""What the tests of the cache share."""

import json
import multiprocessing

import pytest

forks = pytest.mark.skipif(
    multiprocessing.get_all_start_methods()[0] != "fork", reason="the dataset cannot be pickled"
)


def contents(folder):
    return {
        path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"
    }


def downgrade(folder):
    """Make a cache one of version 1, whose data files are the same."""
    path = folder / "cached-dataset.json"
    fields = json.loads(path.read_bytes())
    kept = {name: fields[name] for name in ("format", "build", "sizes", "length", "max_side", "classes")}
    path.write_text(json.dumps(kept | {"version": 1, "listing": "", "probes": []}))
