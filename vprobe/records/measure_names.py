"""The names of measures: in groups, and as a paper writes them."""

import re
from collections.abc import Iterable

DEFAULTS = ("v_minimality", "entropy", "path_norm", "gradient_variance", "sharpness", "gap_score")
# V⁺ takes hours on a CPU, so no group has it.
_GROUPS = {
    "all": ".*",
    "none": "",
    "default": "|".join(DEFAULTS),
    "v-information": "v_(minimality.*|description_length|information_lost|sufficiency)",
    "dziugaite": "dz_.*",
    "curvature": "hessian_(eigenvalue|trace)",
    "margins": "(normalized|kv)_margin(_early)?",
}
GROUPS = tuple(_GROUPS)
_WRITTEN = {
    r"^v minimality minus$": "V-minimality, narrow probes",
    r"^v minimality noiseless$": "V-minimality without noise",
    r"^gi score intra$": "Gi score within classes",
    r"^v ": "V-",
    r"^dz (.*)": r"\1 (Dziugaite)",
    r"\bpac bayes\b": "PAC-Bayes",
    r"\bfrobenius\b": "Frobenius",
    r"^kv\b": "k-variance",
    r"^db mixup$": "Davies-Bouldin × mixup",
    r"^nc1$": "Neural collapse (NC1)",
    r"^rankme$": "RankMe",
    r"^weightwatcher\b": "WeightWatcher",
}


def expanded(names: Iterable[str], known: Iterable[str]) -> list[str]:
    """Replace each group's name by the names of its members that are `known`, and drop repeats."""
    known = list(known)
    found: list[str] = []
    for name in filter(None, map(str.strip, names)):
        is_group = name in _GROUPS and name not in known
        members = (each for each in known if re.fullmatch(_GROUPS[name], each) and each != "v_minimality_plus")
        found += members if is_group else [name]
    return list(dict.fromkeys(found))


def readable(name: str) -> str:
    """A measure's name as a table in a paper would write it."""
    text = name.replace("_", " ").strip() or name
    for pattern, written in _WRITTEN.items():
        text = re.sub(pattern, written, text)
    return text if text.startswith("k-") or not text[:1].isascii() else text[:1].upper() + text[1:]
