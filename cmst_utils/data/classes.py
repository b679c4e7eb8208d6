"""Mapping a dataset's class names to the study's classes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from cmst_utils.common.errors import CmstError
from cmst_utils.data.file_index import normalize_name
from cmst_utils.data.records import Box
from cmst_utils.structures.frames import ANY_CLASS

ALIASES = {  # in the form that `_create_key` returns
    "person": ("people", "persons", "pedestrian", "pedestrians", "human", "humans", "man", "woman"),
    "car": ("cars", "automobile", "sedan", "suv"),
    "bicycle": ("bicycles", "bike", "bikes"),
    "motorcycle": ("motorcycles", "motorbike", "motor"),
    "truck": ("trucks", "lorry"),
    "bus": ("buses",),
    "dog": ("dogs",),
}
LOOKALIKES = {
    "person": ("rider", "cyclist", "person?", "person?a", "other person", "person sitting"),
    "car": ("truck", "pickup", "pickup truck", "van", "vehicle", "other vehicle"),
    "bicycle": ("motorcycle", "scooter", "cyclist"),
    "motorcycle": ("scooter",),
    "truck": ("pickup", "pickup truck", "van", "other vehicle"),
}
_NAME_BY_ALIAS = {alias: name for name, aliases in ALIASES.items() for alias in aliases}
_IGNORE_REGION_KEYS = ("dontcare", "ignore", "ignored", "ignoredregions", "ignoreregion")


def _create_key(name: str) -> str:
    return re.sub(r"[\s_'’-]+", "", normalize_name(name))


class ClassTarget(NamedTuple):
    """The labels of a box: one object label, or any number of ignore region labels."""

    labels: tuple[int, ...]
    ignore: bool


class ClassNameResolver:
    """Applies the default aliases and lookalikes, overridden by the user's."""

    def __init__(
        self,
        aliases: Mapping[str, str] | None = None,
        lookalikes: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        # The attributes are hashed as JSON in the key of the prepared data.
        self._user_aliases = {_create_key(alias): name for alias, name in (aliases or {}).items()}
        self._lookalike_keys = {
            self.get_key(name): list(map(self.get_key, similar_names))
            for name, similar_names in (*LOOKALIKES.items(), *(lookalikes or {}).items())
        }

    def get_canonical_name(self, name: str) -> str:
        name = self._user_aliases.get(_create_key(name), name)
        return _NAME_BY_ALIAS.get(_create_key(name), normalize_name(name).strip())

    def get_key(self, name: str) -> str:
        return _create_key(self.get_canonical_name(name))

    def find_classes(self, boxes: Iterable[Box]) -> dict[str, str]:
        """Return the canonical names, by key, of the classes with an object in `boxes`."""
        names = sorted({box.name for box in boxes if box.name and not box.ignore})
        classes = {self.get_key(name): self.get_canonical_name(name) for name in names}
        return {key: name for key, name in classes.items() if key not in _IGNORE_REGION_KEYS}

    def resolve_target(self, name: str, classes: Sequence[str]) -> ClassTarget:
        for get_key in (_create_key, self.get_key):  # an exact name has priority over an alias
            key = get_key(name)
            class_keys = list(map(get_key, classes))
            if key in class_keys:
                return ClassTarget((class_keys.index(key),), ignore=False)
        if classes and key in _IGNORE_REGION_KEYS:
            return ClassTarget((ANY_CLASS,), ignore=True)
        lookalikes = (self._lookalike_keys.get(class_key, ()) for class_key in class_keys)
        labels = tuple(label for label, keys in enumerate(lookalikes) if key in keys)
        return ClassTarget(labels, ignore=True)


class ClassMap(dict[str, ClassTarget]):
    """The target of each source class name, resolved on first use."""

    def __init__(self, classes: Sequence[str], resolver: ClassNameResolver) -> None:
        if len(set(map(_create_key, classes))) < len(classes):
            raise CmstError(f"classes names one class twice: {', '.join(classes)}. Remove one.")
        self.classes = tuple(classes)
        self.resolver = resolver

    def __missing__(self, name: str) -> ClassTarget:
        self[name] = self.resolver.resolve_target(name, self.classes)
        return self[name]

    def is_object(self, box: Box) -> bool:
        return not (box.ignore or self[box.name].ignore)

    def format_target(self, name: str, is_marked_ignore: bool) -> str:
        labels, ignore = self[name]
        if not labels:
            return "dropped"
        names = ", ".join("any class" if i == ANY_CLASS else self.classes[i] for i in labels)
        return f"ignore region ({names})" if ignore or is_marked_ignore else names
