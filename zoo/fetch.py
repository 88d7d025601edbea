"""Public checkpoints: from a list in `public/` to a folder that `vprobe measure` takes with no flag."""

import socket
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path
from urllib.parse import quote

from torch.hub import download_url_to_file

from vprobe.checkpoints.card import Card
from vprobe.checkpoints.contents import SUFFIXES
from vprobe.data.preprocess import NORMALIZATIONS, Preprocess
from vprobe.errors import InputError, UsageError, explained, listed, unknown
from vprobe.files import file_sha256, write_atomically
from vprobe.runtime.progress import track

LISTS = Path(__file__).parent / "public"
GITHUB = "https://raw.githubusercontent.com"
PATIENCE_SECONDS = 60


class PublicZoo:
    """A model's name is its source and its file, with a slash between."""

    def __init__(self, name: str) -> None:
        if name not in (known := [path.stem for path in LISTS.glob("*.toml")]):
            raise UsageError(unknown("public zoo", name, known))
        content = tomllib.loads((LISTS / f"{name}.toml").read_text())
        self.data, self.sources, self.models = content["data"], content["sources"], content["models"]

    def fetch(self, out: Path, local: Path | None, mirror: str | None) -> None:
        """Get what `out` lacks, from under the folder `local` or else by download."""
        write_atomically(out / "CREDITS.md", self._credits())
        for name in self.models:
            self._card(name).save(out / name)
        missing = [name for name in self.models if not self._is_whole(name, out / name)]
        if local is not None:
            self._copy(missing, local, out)
            return
        for name in track(missing, "downloading", len(missing)):
            url, remedy = self._url(name, mirror or GITHUB), "Run the command again, or give local copies with --from."
            with explained(f"{url}: no whole download", remedy, OSError, HTTPException, RuntimeError), _patience():
                download_url_to_file(url, str(out / name), self.models[name]["sha256"], progress=False)

    def _is_whole(self, name: str, path: Path) -> bool:
        return path.is_file() and file_sha256(path) == self.models[name]["sha256"]

    def _copy(self, names: list[str], local: Path, out: Path) -> None:
        files = [path for path in local.rglob("*") if path.suffix.lower() in SUFFIXES and path.is_file()]
        by_hash = {file_sha256(path): path for path in track(files, "hashing", len(files))} if names else {}
        copies = {name: by_hash.get(self.models[name]["sha256"]) for name in names}
        for name, copy in copies.items():
            if copy is not None:
                write_atomically(out / name, copy.read_bytes())
        if absent := [name for name, copy in copies.items() if copy is None]:
            raise InputError(f"{local} has no unchanged copy of {listed(absent)}. Leave out --from to download those.")

    def _url(self, name: str, host: str) -> str:
        key, _, file = name.partition("/")
        source = self.sources[key]
        return f"{host.rstrip('/')}/{source['repository']}/{source['commit']}/{source['folder']}{quote(file)}"

    def _card(self, name: str) -> Card:
        model = self.models[name]
        preprocess = Preprocess(channels=3).normalized(NORMALIZATIONS[model["normalize"]])
        arguments = {"classes": 10} | model.get("model_args", {})
        hparams = {"family": model["family"]}
        return Card(model["sha256"], model["architecture"], arguments, self.data, preprocess, hparams)

    def _credits(self) -> str:
        lines = [
            f"- `{key}/`: by {source['author']}, under the {source['licence']} licence, "
            f"from https://github.com/{source['repository']}/tree/{source['commit']}\n"
            for key, source in self.sources.items()
        ]
        return "".join(["# Credits\n\nThese files are as their authors published them.\n\n", *lines])


@contextmanager
def _patience() -> Iterator[None]:
    """torch's downloader would wait for ever on a silent server."""
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(PATIENCE_SECONDS)
    try:
        yield
    finally:
        socket.setdefaulttimeout(before)
