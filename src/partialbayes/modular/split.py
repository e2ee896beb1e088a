"""Which of a model's variables and terms belong to each of the two stages."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from pytensor.graph.traversal import ancestors

from partialbayes.core.inputs import as_choice
from partialbayes.engine.graph import require_continuous, require_model

type Names = str | Iterable[Any]
type Roles = Mapping[str, Literal["prior", "likelihood"]]


@dataclass(frozen=True)
class Split:
    """A model's names, sorted by side. A term is a variable's density, or a Potential.

    ``first`` are stage one's terms and ``second`` stage two's. ``needs`` gives the free variables
    that each term depends on, and ``roles`` says which terms are known to be prior or likelihood.
    """

    model: Any
    nuisance: tuple[str, ...]
    targets: tuple[str, ...]
    trusted: tuple[str, ...]
    first: tuple[str, ...]
    second: tuple[str, ...]
    needs: Mapping[str, frozenset[str]]
    roles: Mapping[str, str]

    @classmethod
    def of(cls, model: Any, nuisance: Names, trusted: Names, potentials: Roles | None) -> Self:
        """Split the model, or say why it cannot be split there."""
        require_model(model)
        require_continuous(model.free_RVs)
        free, observed, extra = (
            [variable.name for variable in group]
            for group in (model.free_RVs, model.observed_RVs, model.potentials)
        )
        nuisance = _resolve(model, "nuisance", nuisance, free, "free variables")
        trusted = _resolve(
            model, "trusted", trusted, observed + extra, "observed variables and Potentials"
        )
        if not nuisance:
            raise ValueError(f"nuisance must name at least one of {_list(free)}")
        if not trusted:
            raise ValueError(
                "trusted must name at least one observed variable or Potential. With no separate "
                "trusted data, give the target a pm.Flat prior and sample the one joint model"
            )
        if not (targets := tuple(name for name in free if name not in nuisance)):
            raise ValueError("nuisance names every free variable, which leaves no target")

        parents = {name: _parents(model, name) for name in (*free, *observed, *extra)}
        needs = {term: frozenset(parents[term] | {term}) & set(free) for term in parents}
        roles = dict.fromkeys(free, "prior") | dict.fromkeys(observed, "likelihood")
        roles |= _stated_roles(model, potentials, extra)
        first = [*nuisance, *trusted]
        for name in extra:
            if name not in trusted and needs[name] and needs[name] <= set(nuisance):
                if name not in roles:
                    raise ValueError(
                        f"the Potential {name} involves only the nuisance, so it could belong to "
                        f"either side: add it to trusted, or leave it out of stage one with "
                        f"potentials={{{name!r}: 'likelihood'}}"
                    )
                first += [name] * (roles[name] == "prior")
        for term in first:
            _require_closed(term, parents[term], nuisance, targets, trusted)
        if not any(needs[term] for term in trusted):
            raise ValueError(f"the trusted data, {_list(trusted)}, do not depend on the nuisance")
        second = tuple(term for term in needs if not needs[term].isdisjoint(targets))
        if set(second) <= set(targets):
            raise ValueError(f"no data depend on the targets, {_list(targets)}")
        return cls(model, nuisance, targets, trusted, tuple(first), second, needs, roles)

    def likelihood(self) -> tuple[str, ...]:
        """Return stage two's terms without the priors."""
        if unknown := [term for term in self.second if term not in self.roles]:
            raise ValueError(
                f"partial inference drops the targets' priors, and the Potential {unknown[0]} may "
                f"be one: pass potentials={{{unknown[0]!r}: 'prior'}}, or 'likelihood' to keep it"
            )
        terms = tuple(term for term in self.second if self.roles[term] == "likelihood")
        if absent := [t for t in self.targets if not any(t in self.needs[term] for term in terms)]:
            raise ValueError(
                f"the likelihood does not involve {_list(absent)}, which only a prior could "
                "identify, and partial inference drops the targets' priors: use cut"
            )
        return terms


def _list(names: Iterable[str]) -> str:
    return ", ".join(names) or "none"


def _parents(model: Any, name: str) -> set[str]:
    """Return the random variables that a term reads directly, or through Deterministics."""
    term, random = model.named_vars[name], set(model.basic_RVs)
    reached = ancestors(term.owner.inputs if term in random else [term], blockers=random)
    return {variable.name for variable in reached if variable in random}


def _resolve(
    model: Any, argument: str, given: Any, allowed: Sequence[str], kind: str
) -> tuple[str, ...]:
    """Return full names in the model's order, from variables or names with or without a prefix."""
    single = isinstance(given, str) or hasattr(given, "owner") or not isinstance(given, Iterable)
    found = set()
    for item in [given] if single else given:
        name = item.name if hasattr(item, "owner") else item
        if not isinstance(name, str):
            raise ValueError(f"{argument} must hold the names of {kind}: got {item!r}")
        matches = [full for full in allowed if full == name]
        matches = matches or [full for full in allowed if full.endswith(f"::{name}")]
        if len(matches) > 1:
            raise ValueError(f"{argument} names {name!r}, which could be any of {_list(matches)}")
        if not matches:
            raise ValueError(
                f"{argument} names {name!r}, which is {_kind(model, name)}: the model's {kind} are "
                f"{_list(allowed)}"
            )
        found.add(matches[0])
    return tuple(name for name in allowed if name in found)


def _kind(model: Any, name: str) -> str:
    kinds = {
        "a free variable": model.free_RVs,
        "observed": model.observed_RVs,
        "a Potential": model.potentials,
        "a Deterministic": model.deterministics,
        "pm.Data": model.data_vars,
    }
    for kind, group in kinds.items():
        if any(name in (variable.name, variable.name.split("::")[-1]) for variable in group):
            return kind
    return "not in the model"


def _stated_roles(model: Any, potentials: Any, allowed: Sequence[str]) -> dict[str, str]:
    if not isinstance(potentials, Mapping | None):
        raise ValueError("potentials must map the names of Potentials to 'prior' or 'likelihood'")
    return {
        _resolve(model, "potentials", name, allowed, "Potentials")[0]: as_choice(
            f"potentials[{name!r}]", role, ("prior", "likelihood")
        )
        for name, role in (potentials or {}).items()
    }


def _require_closed(
    term: str,
    parents: set[str],
    nuisance: Sequence[str],
    targets: Sequence[str],
    trusted: Sequence[str],
) -> None:
    """Refuse a term of stage one that reads anything from the other side."""
    what = f"the prior of the nuisance {term}" if term in nuisance else f"the trusted term {term}"
    if across := [name for name in targets if name in parents]:
        raise ValueError(
            f"{what} depends on the target {_list(across)}, so stage one cannot stand alone: add "
            f"{_list(across)} to nuisance, or split the model elsewhere"
        )
    if across := sorted(parents - {*nuisance, *trusted}):
        raise ValueError(
            f"{what} depends on the untrusted data {_list(across)}, which would leak into stage "
            "one: add them to trusted, or split the model elsewhere"
        )
