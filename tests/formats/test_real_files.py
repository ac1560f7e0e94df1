"""Files that other projects' tools wrote give what TensorFlow read from them."""

import hashlib
import json

import numpy as np
import pytest

from plait import ParseError, Ragged, TFRecordDataset
from plait.io import VarLenFeature

DTYPES = {"bytes": bytes, "float": np.float32, "int64": np.int64}


@pytest.fixture(scope="module")
def manifest(real):
    entries = json.loads((real / "manifest.json").read_text())
    assert {entry["kind"] for entry in entries} == {"example", "sequence_example", "other"}
    return entries


def flat(leaf):
    while isinstance(leaf, Ragged):
        leaf = leaf.values
    return np.array([leaf], object) if isinstance(leaf, bytes) else np.ravel(leaf)


def digest(leaves):
    arrays = map(flat, leaves)
    return hashlib.sha256(b"".join(b"".join(a) if a.dtype == object else a.tobytes() for a in arrays)).hexdigest()


def test_records(real, manifest):
    for entry in manifest:
        ds = TFRecordDataset(real / entry["file"])
        assert digest(iter(ds)) == entry["sha256_records"], entry["file"]
        assert len(ds) == entry["records"] and digest(ds[i] for i in range(len(ds))) == entry["sha256_records"]


@pytest.mark.parametrize("inferred", [False, True])
def test_features(real, manifest, inferred):
    for entry in (entry for entry in manifest if entry["kind"] != "other"):
        parts = [entry.get("features", {}), entry.get("feature_lists")]
        specs = [part and {key: VarLenFeature(DTYPES[facts["type"]]) for key, facts in part.items()} for part in parts]
        ds = TFRecordDataset(real / entry["file"]).parse(*[] if inferred else specs)
        for rows in (list(ds), list(ds.batch(7))):
            for at, part in enumerate(parts):
                found = [row[at] if isinstance(row, tuple) else {} if at else row for row in rows]
                assert {key: digest(row[key] for row in found) for key in found[0]} == {
                    key: facts["sha256"] for key, facts in (part or {}).items()
                }, entry["file"]
        contexts = [row[0] if isinstance(row, tuple) else row for row in ds]
        for key, facts in parts[0].items():
            lengths = [len(flat(row[key])) for row in contexts]
            assert max(lengths) == facts["max_len"]
            assert min(lengths) == (facts["min_len"] if facts["present"] == entry["records"] else 0)
            fixed = inferred and min(lengths) == max(lengths) > 0
            spec = (ds.element_spec[0] if isinstance(ds.element_spec, tuple) else ds.element_spec)[key]
            assert spec.shape == ((None,) if not fixed else () if lengths[0] == 1 else (lengths[0],))


def test_other_messages_are_not_taken_for_examples(real, manifest):
    for entry in (entry for entry in manifest if entry["kind"] == "other"):
        with pytest.raises(ParseError, match="not an Example"):
            list(TFRecordDataset(real / entry["file"]).parse())
