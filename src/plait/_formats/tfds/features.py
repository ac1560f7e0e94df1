"""``features.json``, in its present form and its older one, as nested dicts of `Leaf`."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Sequence
from typing import Any

from plait._core import structure
from plait._core.errors import printable
from plait._core.specs import Shape
from plait._core.structure import Path
from plait._formats.tfds import documents
from plait._formats.tfds.documents import MalformedError, expect, number, quoted
from plait._storage.remote import Options

NAME = "features.json"
MOST_DEPTH, MOST_AXES, MOST_FEATURES = 24, 24, 100_000
_CONTENTS = "featuresDict sequence tensor classLabel image video audio boundingBox text translation".split()  # noqa: SIM905


class Stored(enum.StrEnum):
    """How a leaf lies in the Example."""

    VALUES = "none"
    BYTES = "bytes"
    ZLIB = "zlib"
    PICTURE = "picture"
    SOUND = "sound"
    UNKNOWN = "unknown"


@dataclasses.dataclass(frozen=True)
class Leaf:
    """One tensor of an element.

    Args:
        levels: The lengths of the sequences around it, outermost first.
        in_steps: The innermost of those is a Dataset, whose items need not have one shape.
        episode: The path of the outermost of those, if that is a Dataset.
        detail: A sound's file format, or the class of an unknown feature.
    """

    stored: Stored
    shape: Shape = ()
    dtype: str = "string"
    levels: Shape = ()
    in_steps: bool = False
    episode: Path | None = None
    optional: bool = False
    detail: str = ""


class _Reader:
    def __init__(self) -> None:
        self._count = 0

    def feature(self, entry: Any, path: Path, around: Leaf, depth: int = 0) -> Any:
        """`around` has the sequences that the feature is in."""
        what = f"the feature {quoted('/'.join(path))}" if path else "the outermost feature"
        self._count += 1
        if depth > MOST_DEPTH or self._count > MOST_FEATURES:
            raise MalformedError(f"features pass the limit of {MOST_DEPTH} levels, or of {MOST_FEATURES:,} in all")
        full_name, content, is_proto = _unwrapped(expect(entry, dict, what), what)
        # A class from elsewhere may decode in a way of its own.
        kind = full_name.rpartition(".")[2] if full_name.startswith("tensorflow_datasets.core.features.") else ""
        if kind == "FeaturesDict":
            inner = expect(content.get("features", {}), dict, f"the features of {what}") if is_proto else content
            return {key: self.feature(inner[key], (*path, key), around, depth + 1) for key in sorted(inner)}
        if kind in ("Sequence", "Dataset"):
            if kind == "Dataset" and not around.levels:
                around = dataclasses.replace(around, episode=path)
            around = _within(around, _axis(content.get("length"), what), kind == "Dataset")
            return self.feature(content.get("feature"), path, around, depth + 1)
        if content.get("use_encoder"):
            kind, full_name = "", f"{full_name} with a text encoder"
        if kind == "Translation":
            languages = expect(content.get("languages"), list, f"the languages of {what}")
            return dict.fromkeys(sorted(expect(name, str, f"a language of {what}") for name in languages), around)
        if kind == "TranslationVariableLanguages":
            return dict.fromkeys(("language", "translation"), _within(around, None))
        return _leaf(kind, content, around, what) or dataclasses.replace(
            around, stored=Stored.UNKNOWN, detail=full_name
        )


def _unwrapped(entry: dict[str, Any], what: str) -> tuple[str, dict[str, Any], bool]:
    """A feature's class and content, and whether that is in the present form."""
    if "type" in entry:
        name, content, is_proto = entry["type"], entry.get("content"), bool(entry.get("proto_cls"))
    elif "jsonFeature" in entry:
        name, is_proto = entry.get("pythonClassName"), False
        content = expect(entry["jsonFeature"], dict, f"the content of {what}").get("json")
    else:
        name, is_proto = entry.get("pythonClassName"), True
        content = next((entry[key] for key in _CONTENTS if key in entry), {})
    content = documents.loads(content) if isinstance(content, str) else content
    return expect(name, str, f"the class of {what}"), expect(content, dict, f"the content of {what}"), is_proto


def _within(around: Leaf, length: int | None, in_steps: bool = False) -> Leaf:
    return dataclasses.replace(around, levels=(*around.levels, length), in_steps=in_steps)


def _axis(value: Any, what: str) -> int | None:
    size = -1 if value is None else number(value, f"a length in {what}", -1, 2**31 - 1)
    return None if size < 0 else size


def _shape(content: dict[str, Any], what: str, default: Shape | None = None) -> Shape:
    if (stated := content.get("shape")) is None and default is not None:
        return default
    axes = expect(stated.get("dimensions", []) if isinstance(stated, dict) else stated, list, f"the shape of {what}")
    if len(axes) > MOST_AXES:
        raise MalformedError(f"{what} has more than the limit of {MOST_AXES} axes")
    return tuple(_axis(axis, what) for axis in axes)


def _leaf(kind: str, content: dict[str, Any], around: Leaf, what: str) -> Leaf | None:
    def text(key: str, default: str | None = None) -> str:
        return expect(default if content.get(key) in (None, "") else content[key], str, f"the {key} of {what}")

    def flag(key: str) -> bool:
        return expect(content.get(key, False), bool, f"{key} in {what}")

    def leaf(stored: Stored, shape: Shape, dtype: str, **more: Any) -> Leaf:
        return dataclasses.replace(around, stored=stored, shape=shape, dtype=dtype, **more)

    if kind == "Text":
        return around
    if kind == "ClassLabel":
        return leaf(Stored.VALUES, (), "int64")
    if kind == "BBoxFeature":
        return leaf(Stored.VALUES, (4,), "float32")
    if kind in ("Image", "LabeledImage"):
        default = (None, None, 1) if kind == "LabeledImage" else None
        return leaf(Stored.PICTURE, _shape(content, what, default), text("dtype", "uint8"))
    if kind == "Video":
        if len(shape := _shape(content, what)) != 4:
            raise MalformedError(f"{what} is a video, so it must have 4 axes")
        around = _within(around, shape[0])
        return leaf(Stored.PICTURE, shape[1:], text("dtype", "uint8"))
    if kind == "Audio" and (flag("lazyDecode") or flag("lazy_decode")):
        detail = text("fileFormat", "") or text("file_format", "")
        return leaf(Stored.SOUND, _shape(content, what), text("dtype"), detail=detail)
    if kind not in ("Tensor", "Scalar", "Audio"):
        return None
    if (encoding := text("encoding", "none").lower()) not in (Stored.VALUES, Stored.BYTES, Stored.ZLIB):
        return leaf(Stored.UNKNOWN, (), "string", detail=f"{kind} with the encoding {encoding}")
    shape = _shape(content, what, () if kind == "Scalar" else None)
    return leaf(Stored(encoding), shape, text("dtype"), optional=flag("optional"))


def _chosen(tree: Any, paths: Sequence[Path]) -> Any:
    if () in paths:
        return tree
    keys = dict.fromkeys(path[0] for path in paths)
    return {key: _chosen(tree[key], [path[1:] for path in paths if path[0] == key]) for key in keys}


def read_features(folder: str, options: Options, columns: Sequence[Path] | None) -> tuple[str, dict[str, Any]]:
    """The file's name, and those of its features that lie under these paths."""
    file, body = documents.read(folder, NAME, options)
    with documents.blaming(file):
        tree = _Reader().feature(body, (), Leaf(Stored.VALUES))
        keys = ["/".join(path) for path, _ in structure.leaves(tree)]
        if len(set(keys)) < len(keys):
            raise MalformedError("two features have the same key")
        if not all(key == key.encode(errors="replace").decode() for key in keys):
            raise MalformedError("a feature's name is not valid Unicode")
    if not isinstance(tree, dict) or not keys:
        kind = f" It is a {printable(tree.detail)}." if getattr(tree, "detail", "") else ""
        raise ValueError(f"{printable(file)}: the outermost feature must hold named features.{kind}")
    for path in columns or ():
        part = tree
        for depth, key in enumerate(path):
            if not isinstance(part, dict) or key not in part:
                there = f"has {list(part)}" if isinstance(part, dict) else "has no parts"
                raise ValueError(
                    f"The column {structure.key_of(path)!r} is not in {printable(file)}: "
                    f"{structure.path_name(path[:depth])} {there}. A tuple in the list names a nested one."
                )
            part = part[key]
    return file, _chosen(tree, columns or [()])
