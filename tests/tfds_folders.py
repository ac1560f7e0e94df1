"""Writing folders as TFDS does, without it."""

import json

import pytest
from support import write_records

from plait.io import serialize_example


def feature(kind, **content):
    return {"pythonClassName": f"tensorflow_datasets.core.features.module.{kind}", **content}


def shaped(shape, dtype, **more):
    return {"shape": {"dimensions": [str(axis or -1) for axis in shape]}, "dtype": dtype, **more}


def tensor(shape=(), dtype="int64", **more):
    return feature("Tensor", tensor=shaped(shape, dtype, **more))


def picture(shape=(None, None, 3), dtype="uint8"):
    return feature("Image", image=shaped(shape, dtype))


def sound(shape=(None,), file_format="wav"):
    return feature("Audio", audio=shaped(shape, "int64", lazyDecode=True, fileFormat=file_format))


def sequence(inner):
    return feature("Sequence", sequence={"feature": inner, "length": "-1"})


def group(**parts):
    return feature("FeaturesDict", featuresDict={"features": parts})


def write(folder, features, file_format="tfrecord", **splits):
    """Each split is a list of shards, and each of those a list of examples."""
    folder.mkdir(exist_ok=True, parents=True)
    listed = [{"name": name, "shardLengths": [str(len(one)) for one in shards]} for name, shards in splits.items()]
    (folder / "dataset_info.json").write_text(json.dumps({"name": "toy", "fileFormat": file_format, "splits": listed}))
    (folder / "features.json").write_text(json.dumps(group(**features)))
    for name, shards in splits.items():
        for at, examples in enumerate(shards):
            path = folder / f"toy-{name}.{file_format}-{at:05}-of-{len(shards):05}"
            if file_format == "tfrecord":
                write_records(path, examples)
                continue
            writer = pytest.importorskip("array_record.python.array_record_module").ArrayRecordWriter(
                str(path), "group_size:1"
            )
            for example in examples:
                writer.write(serialize_example(example))
            writer.close()
    return folder
