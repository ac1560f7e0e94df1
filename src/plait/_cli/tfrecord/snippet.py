"""The Python that ``plait inspect`` ends with.

Names and keys enter it only through `repr`, and its comments hold nothing from the files.
"""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from typing import Any

from plait._cli.tfrecord.census import Census, Samples
from plait._formats.example.survey import KeyStats, feature_source
from plait._inspect.pictures import names_mask

_MEDIA = {"image": "ImageFeature", "audio": "AudioFeature", "video": "VideoFeature"}


def python_for(names: Sequence[str], census: Census) -> str:
    """Code that leaves a dataset of the files in ``ds``."""
    survey = census.survey
    skip = ', on_error="skip"' * any(scan.damage for scan in census.scans)
    reader = f"ds = plait.TFRecordDataset({names[0] if len(names) == 1 else list(names)!r}{skip})"
    features, lists = survey.spec()
    features, lists = _of_one_kind(features, survey.features), _of_one_kind(lists or {}, survey.lists)
    if survey.is_foreign or not (features or lists):
        advice = "  # Add .map(YourMessage.FromString) to decode the bytes." * survey.is_foreign
        return f"import plait\n\n{reader}{advice}"
    every = [*features.values(), *lists.values()]
    lines = ["import numpy as np"] * any(feature.dtype is not bytes for feature in every)
    lines += ["import plait", f"from plait.io import {', '.join(sorted({type(f).__name__ for f in every}))}", ""]
    lines += _block("features", features, census.features)
    lines += _block("sequence_features", lists, {}) if lists else []
    call = f"{reader}.parse(features{', sequence_features' * bool(lists)})"
    return "\n".join([*lines, call + ".ignore_errors()  # Some records are not Examples." * bool(survey.foreign)])


def _of_one_kind(spec: Mapping[str, Any], keys: Mapping[str, KeyStats]) -> dict[str, Any]:
    return {key: feature for key, feature in spec.items() if len(keys[key].typed) == 1}


def _block(name: str, spec: Mapping[str, Any], samples: Mapping[str, Samples]) -> list[str]:
    lines = []
    for key, feature in spec.items():
        single = getattr(feature, "shape", None) == () and key in samples
        decoder = _decoder(key, samples[key]) if single else None
        lines.append(f"    {key!r}: {feature_source(feature)}," + (f"  # or {decoder}" if decoder else ""))
    return [f"{name} = {{", *lines, "}"] if lines else [f"{name} = {{}}"]


def media_feature(media: set[str], key: str) -> str | None:
    """The code for the feature that decodes a key's values, if they are all pictures, all sound or all video."""
    if media == {"image"} and names_mask(key):
        return "plait.io.MaskFeature()"
    return next((f"plait.io.{feature}()" for medium, feature in _MEDIA.items() if media == {medium}), None)


def _decoder(key: str, samples: Samples) -> str | None:
    """The spec that would decode a feature's bytes. Only samples were looked at, so it is left as a comment."""
    if feature := media_feature({content.medium for content in samples.contents}, key):
        return feature
    if samples.array:
        return f"perhaps plait.io.RawFeature({samples.array[1]}, np.{samples.array[0]})"
    if samples.kinds != ["tensor"]:
        return None
    forms = [content.detail.partition("[") for content in samples.contents]
    dtypes, shapes = {dtype for dtype, _, _ in forms}, [ast.literal_eval(f"[{shape}") for _, _, shape in forms]
    if len(dtypes) > 1 or len(set(map(len, shapes))) > 1 or dtypes == {"bfloat16"}:
        return None
    shape = tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True))
    return f"plait.io.TensorFeature({shape}, {'np.' * (dtypes != {'bytes'})}{forms[0][0]})"
