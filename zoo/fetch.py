"""Public checkpoints: from a list in `public/` to a folder that `vprobe measure` takes with no flag."""

import hashlib
import tomllib
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import requests
from requests.adapters import HTTPAdapter, Retry

from vprobe.checkpoints.contents import SUFFIXES
from vprobe.errors import InputError, as_input_error, check_known, listed
from vprobe.files import file_sha256, write_atomically
from vprobe.inputs.preprocess import NORMALIZATIONS, Preprocess
from vprobe.plans.plan import Plan
from vprobe.runtime.progress import track

LISTS = Path(__file__).parent / "public"
GITHUB = "https://raw.githubusercontent.com"
PATIENCE_SECONDS, TRIES_AFTER_A_DROP = 60, 3
RETRIES = Retry(total=4, backoff_factor=0.5, status_forcelist=(429, 500, 502, 503, 504))


class PublicZoo:
    """A list of public checkpoints, each named SOURCE/FILE, with their hashes and their authors."""

    def __init__(self, name: str) -> None:
        known = [path.stem for path in LISTS.glob("*.toml")]
        check_known("public zoo", name, among=known)
        content = tomllib.loads((LISTS / f"{name}.toml").read_text())
        self.data, self.sources, self.models = content["data"], content["sources"], content["models"]

    def fetch(self, out: Path, local: Path | None, mirror: str | None) -> None:
        """Put the checkpoints that `out` lacks there, from under the folder `local` or else by download."""
        write_atomically(out / "CREDITS.md", self._credits())
        for name in self.models:
            self._write_card(name, out / name)
        hashes = {name: file_sha256(out / name) for name in self.models if (out / name).is_file()}
        missing = [name for name, model in self.models.items() if hashes.get(name) != model["sha256"]]
        if local is not None:
            self._copy(missing, local, out)
            return
        for name in track(missing, "downloading", len(missing)):
            content = _download(self._url(name, mirror or GITHUB), self.models[name]["sha256"])
            write_atomically(out / name, content, is_update=True)

    def _copy(self, names: list[str], local: Path, out: Path) -> None:
        files = [path for path in local.rglob("*") if path.suffix.lower() in SUFFIXES and path.is_file()]
        by_hash = {file_sha256(path): path for path in track(files, "hashing", len(files))} if names else {}
        copies = {name: by_hash.get(self.models[name]["sha256"]) for name in names}
        for name, copy in copies.items():
            if copy is not None:
                write_atomically(out / name, copy.read_bytes(), is_update=True)
        if absent := [name for name, copy in copies.items() if copy is None]:
            raise InputError(f"{local} has no unchanged copy of {listed(absent)}. Leave out --from to download those.")

    def _url(self, name: str, host: str) -> str:
        key, _, file = name.partition("/")
        source = self.sources[key]
        return f"{host.rstrip('/')}/{source['repository']}/{source['commit']}/{source['folder']}{quote(file)}"

    def _write_card(self, name: str, checkpoint: Path) -> None:
        model = self.models[name]
        preprocess = Preprocess(channels=3).normalized(NORMALIZATIONS[model["normalize"]])
        Plan(
            checkpoint=str(checkpoint),
            sha256=model["sha256"],
            architecture=model["architecture"],
            model_args={"classes": 10} | model.get("model_args", {}),
            data=self.data,
            preprocess=preprocess.steps(),
            hparams={"family": model["family"]},
        ).save()

    def _credits(self) -> str:
        lines = [
            f"- `{key}/`: by {source['author']}, under the {source['licence']} licence, "
            f"from https://github.com/{source['repository']}/tree/{source['commit']}\n"
            for key, source in self.sources.items()
        ]
        return "".join(["# Credits\n\nThese files are as their authors published them.\n\n", *lines])


def _whole_response(session: requests.Session, url: str) -> requests.Response:
    """Get a URL, and again if the connection drops in mid-file, which the session's own retries do not cover."""
    for _ in range(TRIES_AFTER_A_DROP):
        with suppress(requests.exceptions.ChunkedEncodingError):
            return session.get(url, timeout=PATIENCE_SECONDS)
    return session.get(url, timeout=PATIENCE_SECONDS)


def _download(url: str, sha256: str) -> bytes:
    what, remedy = f"{url}: no whole download", "Run the command again, or give local copies with --from."
    with requests.Session() as session, as_input_error(what, remedy, requests.RequestException):
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=RETRIES))
        response = _whole_response(session, url)
        response.raise_for_status()
    if hashlib.sha256(response.content).hexdigest() != sha256:
        raise InputError(f"{what} (its hash is not the listed one). {remedy}")
    return response.content
