"""Keep passwords, tokens and keys out of whatever vprobe stores or shows of a run's saved arguments."""

import re
from argparse import Namespace
from collections.abc import Mapping
from typing import Any

_PASSWORD = r"secret|passw(or)?d|passphrase|credential|authorization|cookie|webhook"
# A tokenizer's special tokens are no secrets.
_TOKEN = r"(?<!(pad|eos|bos|cls|sep|unk)_)(?<!mask_)token|(api|access|private)[_-]?key|(?<![a-z])(auth|pass|pwd)"
# These words also name settings, such as `label_key` and `token_mixer`, whose values are short.
_AMBIGUOUS = r"(?<![a-z])(token|key|auth)s?(?![a-z])"
_SECRET_IN_TEXT = re.compile(
    r"://[^/\s]*:[^/\s]*@|[?&](sig|signature|key)="  # In a URL.
    rf"|({_PASSWORD}|{_TOKEN})['\"]?\s*[=:]|--[\w-]*({_PASSWORD}|{_TOKEN})\b"  # In a command line or a repr.
    r"|\b(hf_|ghp_|github_pat_|glpat-|sk-|xox[bp]-|AKIA|Bearer )[\w-]*[a-z0-9]{16}",  # By its issuer's prefix.
    re.IGNORECASE,
)


def without_secrets(arguments: Mapping[Any, Any]) -> dict[Any, Any]:
    """The arguments less those whose name or value looks like a secret's, at any depth."""
    kept = {}
    for name, given in arguments.items():
        value = vars(given) if isinstance(given, Namespace) else given
        if isinstance(value, Mapping):
            value = without_secrets(value)
        if not _is_secret(str(name), value):
            kept[name] = value
    return kept


def _is_secret(name: str, value: Any) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    if value is None or isinstance(value, bool | float):
        return False
    if isinstance(value, int | Mapping):
        return bool(re.search(f"({_PASSWORD})s?$", words))
    has_long_word = re.search(r"[^\s']{16}", str(value))
    is_named_so = re.search(f"{_PASSWORD}|({_TOKEN})$", words) or (has_long_word and re.search(_AMBIGUOUS, words))
    return bool(is_named_so or _SECRET_IN_TEXT.search(str(value)))
