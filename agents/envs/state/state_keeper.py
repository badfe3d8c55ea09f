"""Saves and loads the state of one env, wrapper, connector, callback or model."""

import sys
from collections.abc import Collection, Mapping
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from agentctl.agents.envs.state.plain_state import (
    NotPlain,
    Tree,
    capture,
    is_same,
    mark_as_kept,
    put_back,
)
from agentctl.agents.envs.state.sharing import Sharing
from agentctl.agents.errors import describe

# An attribute beyond these is taken for a data set, and left out.
MAX_ATTRIBUTE_ITEMS = 10_000
MAX_ATTRIBUTE_BYTES = 4 * 2**20

# For a model or a connector: stacked frames of many envs are large, and are no data set.
MAX_AGENT_BYTES = 2**28
# The start of the name under which an attribute of the owner's class is saved.
_ON_CLASS = "__class__."


def offers_state(owner: Any) -> bool:
    """Whether it has `state()` and `load_state()`. In many envs, `state` is an array instead."""
    return all(callable(getattr(type(owner), name, None)) for name in ("state", "load_state"))


class StateKeeper:
    """Saves and loads one object: what its `state()` returns, and its plain attributes.

    Make it right after the object. Attributes that are still as they were then are not saved, so
    settings and constants always come from the code that runs.
    """

    def __init__(
        self,
        owner: Any,
        ignored: Collection[str] = (),
        *,
        max_bytes: int = MAX_ATTRIBUTE_BYTES,
        hooks: Any = None,
    ) -> None:
        """`hooks` is what offers `state()` and `load_state()` on the owner's behalf."""
        self.owner, self.name = owner, type(owner).__name__
        self.hooks: Any = hooks or (owner if offers_state(owner) else None)
        self._ignored, self._max_bytes = frozenset(ignored), max_bytes
        self._opaque: set[str] = set()
        _keep_attributes_fast(owner)
        mark_as_kept(owner)
        for name in self._ignored:
            if isinstance(envs := vars(owner).get(name), VecEnv):
                mark_as_kept(envs)
        self._classes = [kind for kind in type(owner).__mro__ if _is_the_users(kind)]
        self._initial = self._attributes()
        self._first_places = Sharing(self._values(self._initial)).places

    def save(self) -> dict[str, Any]:
        """Returns the object's state as data, in which `opaque` names what was not captured."""
        attributes = self._attributes()
        sharing = Sharing(self._values(attributes))
        saved = {
            "attributes": self.changed(attributes),
            "opaque": sorted(self._opaque),
            "links": sharing.links,
            "replaced": sharing.replaced(self._first_places),
        }
        return saved | self.offered_state()

    def offered_state(self) -> dict[str, Any]:
        """What `state()` returns, or why it failed. That must not cost the run its weights."""
        try:
            return {"state": capture(self.hooks.state())} if self.hooks else {}
        except Exception as error:
            cause = str(error) if isinstance(error, NotPlain) else describe(error)
            return {"error": f"{self.name}.state() could not be saved: {cause}"}

    def changed(self, attributes: Mapping[str, Tree]) -> dict[str, Tree]:
        """Returns the captured attributes that are not as they were at first."""
        return {
            name: tree
            for name, tree in attributes.items()
            if name not in self._ignored
            if name not in self._initial or not is_same(self._initial[name], tree)
        }

    def load(self, saved: Mapping[str, Any]) -> list[str]:
        """Takes back what `save` returned. Returns the names of what could not be put back."""
        failed = []
        if "error" in saved or ("state" in saved and not self.hooks):
            failed.append(f"{self.name}.state()")
        elif "state" in saved and self.offered_state().get("state") != saved["state"]:
            self.hooks.load_state(put_back(saved["state"]))
        opaque = saved["opaque"]
        initial = {name: tree for name, tree in self._initial.items() if name not in opaque}
        wanted = initial | saved["attributes"]
        if "links" not in saved:
            return failed + self.set_attributes(wanted)
        return failed + self._set_with_sharing(wanted, saved["links"], saved["replaced"])

    def set_attributes(self, wanted: Mapping[str, Tree]) -> list[str]:
        return [
            f"{self.name}.{name}"
            for name in self.differing(wanted)
            if not self._put(name, wanted[name])
        ]

    def _set_with_sharing(
        self, wanted: Mapping[str, Tree], links: Mapping[str, Any], replaced: Collection[str]
    ) -> list[str]:
        """Sets attributes so that those which shared an object or memory do so, and no others."""

        def sharing() -> Sharing:
            return Sharing(self._values(self._attributes(wanted)), self._set)

        sharing().part(links)
        fillable = sharing().fillable(self._first_places, replaced)
        failed, settled = [], dict(wanted)
        for name in self.differing(wanted):
            if not self._put(name, wanted[name], fillable):
                failed.append(name)
            settled |= self._attributes([name])
        sharing().join(links)
        # Setting one attribute may have changed another, through something that they still share.
        failed += self.differing(settled) + sharing().unlike(links)
        return [f"{self.name}.{name}" for name in dict.fromkeys(failed)]

    def _put(self, name: str, tree: Tree, fillable: Collection[int] = ()) -> bool:
        try:
            self._set(name, put_back(tree, self._values([name]).get(name), fillable))
        except NotPlain:
            return False
        return True

    def _set(self, name: str, value: Any) -> None:
        if not name.startswith(_ON_CLASS):
            vars(self.owner)[name] = value
        elif self._classes:
            name = name.removeprefix(_ON_CLASS)
            holders = [kind for kind in self._classes if name in vars(kind)]
            setattr((holders or self._classes)[0], name, value)

    def differing(self, wanted: Mapping[str, Tree]) -> list[str]:
        present = self._attributes(wanted)
        return [
            name
            for name, tree in wanted.items()
            if name not in self._ignored
            if name not in present or not is_same(present[name], tree)
        ]

    def initial_scalars(self) -> dict[str, Tree]:
        return {
            name: tree
            for name, tree in self._initial.items()
            if not name.startswith(_ON_CLASS)
            if not isinstance(tree, dict | list) or "scalar" in tree or "float" in tree
        }

    def unsaved(self, saved: Mapping[str, Any]) -> list[str]:
        """The attributes that `saved` lacks, unless the owner's `state()` answers for them."""
        return [] if "state" in saved else list(saved["opaque"])

    def _values(self, names: Collection[str] | None = None) -> dict[str, Any]:
        """The owner's attributes, and the data on those of its classes that the user wrote."""
        on_classes = {
            _ON_CLASS + name: value
            for kind in reversed(self._classes)
            for name, value in vars(kind).items()
            if not (name.startswith(("__", "_abc_")) or name in self._ignored)
            if not hasattr(type(value), "__get__")
        }
        return {
            name: value
            for name, value in (on_classes | vars(self.owner)).items()
            if name not in self._ignored and name not in self._opaque
            if names is None or name in names
        }

    def _attributes(self, names: Collection[str] | None = None) -> dict[str, Tree]:
        found = {}
        for name, value in self._values(names).items():
            try:
                found[name] = capture(value, MAX_ATTRIBUTE_ITEMS, self._max_bytes)
            except NotPlain:
                self._opaque.add(name)
        return found


def _is_the_users(kind: type) -> bool:
    """Whether a class is neither Python's, nor an installed package's, nor agentctl's."""
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    package = kind.__module__.partition(".")[0]
    if package == "agentctl" or package in sys.stdlib_module_names:
        return False
    return not ("site-packages" in file or "dist-packages" in file)


def _keep_attributes_fast(owner: Any) -> None:
    """Gives the owner's `__dict__` keys of its own, as `popitem` does.

    Once `vars` has seen an object, CPython 3.11 cannot specialise access to attributes whose keys
    are shared with its class. That made a step of CartPole a fifth slower.
    """
    attributes = vars(owner)
    attributes["_agentctl_placeholder"] = None
    attributes.popitem()
