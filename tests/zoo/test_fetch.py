"""Public checkpoints, from local copies and from a local server."""

import csv
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import torch

from vprobe.checkpoints.contents import checkpoints_in
from vprobe.checkpoints.recognition import candidates
from vprobe.inputs.preprocess import Preprocess, parse_normalization
from vprobe.plans.plan import Plan
from vprobe.plans.stating import stated_plan
from vprobe.usercode import load_callable

FETCH = "zoo", "fetch", "public-cifar10"


@pytest.fixture
def server(shared, monkeypatch):
    """It serves each file by its name, and spoils those in `spoil`. A number there is a status, given once."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    asked, spoil = [], {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            owner, name = self.path.split("/")[1].lower(), Path(self.path).name
            if isinstance(spoil.get(name), int):
                return self.send_error(spoil.pop(name))
            content = (shared / ("checkpoints" if owner == "akamaster" else f"public-zoo/{owner}") / name).read_bytes()
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return self.wfile.write(spoil.get(name, bytes)(content))

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever).start()
        yield f"http://127.0.0.1:{running.server_port}", asked, spoil
        running.shutdown()


@pytest.mark.parametrize("damage", [lambda content: content[:5000], lambda content: content[::-1]])
def test_a_bad_download_leaves_nothing_and_a_repeat_gets_only_the_rest(cli, server, damage):
    address, asked, spoil = server
    spoil["plainnet44.pt"] = damage
    assert "plainnet44.pt: no whole download" in cli(*FETCH, "--mirror", address, status=1).stderr
    left = {path.name for path in Path("public-cifar10").rglob("*.p*") if path.suffix != ".yaml"}
    assert left == {"plainnet20.pt", "plainnet32.pt"}
    assert asked[0] == "/a-martyn/resnet/a9779154427bc5d28d89c213e1ae73613c353f74/pretrained/plainnet20.pt"
    spoil.clear()
    asked.clear()
    cli(*FETCH, "--mirror", address)
    assert len(checkpoints_in("public-cifar10")) == 28 == len(asked) + 2


def test_a_download_that_breaks_off_is_tried_again(cli, server):
    address, asked, spoil = server
    spoil["plainnet32.pt"] = lambda content: content[:5000] if len(asked) == 2 else content
    cli(*FETCH, "--mirror", address)
    assert asked[1] == asked[2] and len(checkpoints_in("public-cifar10")) == 28


def test_a_rate_limit_is_waited_out(cli, server):
    address, asked, spoil = server
    spoil["plainnet32.pt"] = 429
    cli(*FETCH, "--mirror", address)
    assert asked[1] == asked[2] and len(checkpoints_in("public-cifar10")) == 28 == len(asked) - 1


def test_our_networks_compute_what_the_authors_did(cli, shared):
    cli(*FETCH, "--from", shared)
    images = torch.rand(3, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    for row in csv.DictReader((shared / "public-zoo/models.csv").read_text().splitlines()):
        plan, checkpoint = stated_plan(f"public-cifar10/{row['file']}", Plan())
        arguments = (int(row["depth"]), row["residual"] == "true") if row["depth"] else ()
        theirs = load_callable(f"{shared}/public-zoo/nets.py:{row['network']}")(*arguments).eval()
        theirs.load_state_dict(checkpoint.weights)
        expected = theirs(Preprocess().normalized(parse_normalization(row["normalize"])).normalize(images))
        [ours] = candidates(checkpoint, plan.architecture, None, plan.model_args)
        found = ours.model(plan.preprocessing.normalize(images))
        torch.testing.assert_close(found.log_softmax(1), expected.log_softmax(1), atol=1e-4, rtol=1e-4)


def test_missing_copies_are_named_and_other_weights_are_not_taken_for_the_listed_ones(cli, shared):
    assert (
        "no unchanged copy of a-martyn/plainnet20.pt" in cli(*FETCH, "--from", shared / "checkpoints", status=1).stderr
    )
    first, second = map(Path, checkpoints_in("public-cifar10"))
    first.write_bytes(second.read_bytes())
    assert "not the weights that" in cli("measure", first, status=1).stderr
    assert "Did you mean 'public-cifar10'" in cli("zoo", "fetch", "public-cifar", status=2).stderr
