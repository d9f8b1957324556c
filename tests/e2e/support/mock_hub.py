"""A model hub on loopback with one repository, enough for tensorctl and for huggingface_hub."""

import hashlib
import json
import random
import re
import threading
from contextlib import contextmanager
from urllib.parse import parse_qs, unquote, urlsplit

from client import Answer, Mock
from daemon import PATIENCE_S

MODEL = "acme/tiny"
PAGE_FILES = 5
WEIGHTS = random.Random(0).randbytes(300_000)


def modules(**folders):
    """A modules.json with these classes in these folders."""
    rows = [{"path": v, "type": f"sentence_transformers.models.{k}"} for k, v in folders.items()]
    return json.dumps(rows).encode()


def small_files(*names):
    return {name: json.dumps({"name": name}).encode() for name in names}


def config(model_type="bert", **settings):
    return {"config.json": json.dumps({"model_type": model_type} | settings).encode()}


TOKENIZER = config() | small_files("tokenizer.json", "tokenizer_config.json")
PLAIN = TOKENIZER | {"model.safetensors": WEIGHTS}
EMBEDDER = (
    PLAIN
    | small_files("1_Pooling/config.json", "special_tokens_map.json")
    | small_files("sentence_bert_config.json", "config_sentence_transformers.json")
    | {"modules.json": modules(Transformer="", Pooling="1_Pooling", Normalize="2_Normalize")}
)
UNNEEDED = small_files(
    ".gitattributes", "README.md", "vocab.txt", "pytorch_model.bin", "onnx/model.onnx"
)


def entry(name, content):
    git_sum = hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()
    row = {"type": "file", "path": name, "size": len(content), "oid": git_sum}
    if name.endswith((".safetensors", ".onnx", ".bin", ".gguf")):
        lfs_sum = hashlib.sha256(content).hexdigest()
        row |= {"oid": "0" * 40, "lfs": {"oid": lfs_sum, "size": len(content), "pointerSize": 133}}
    return row


def checksum(name, content):
    row = entry(name, content)
    return row.get("lfs", row)["oid"]


class MockHub(Mock):
    """`tamper(request, answer)` may return another answer. A test sets it, and `files`."""

    def __init__(self, home):
        super().__init__(lambda request: self.tampered(request))
        self.files = EMBEDDER | UNNEEDED
        self.commit = "c0" * 20
        self.tamper = lambda request, answer: None

        self.env = {"HF_ENDPOINT": self.url, "HF_HOME": str(home)}
        self.offline = self.env | {"HF_HUB_OFFLINE": "1"}
        self.cache = home / "hub"
        self.repository = self.cache / "models--acme--tiny"

    @property
    def snapshot(self):
        return self.repository / "snapshots" / self.commit

    def cached(self):
        """The snapshot's files, with their contents."""
        paths = [path for path in self.snapshot.rglob("*") if path.is_file()]
        return {str(path.relative_to(self.snapshot)): path.read_bytes() for path in paths}

    def downloads(self, name=""):
        gets = [r for r in self.requests if r.method == "GET"]
        return [r for r in gets if "/resolve/" in r.path and r.path.endswith(name)]

    @contextmanager
    def held(self, name=""):
        """Meanwhile, a request whose path ends so gets no answer."""

        def wait(request, _):
            if request.path.endswith(name):
                released.wait(PATIENCE_S)

        released, self.tamper = threading.Event(), wait
        try:
            yield
        finally:
            released.set()

    def tampered(self, request):
        answer = self.route(request)
        return self.tamper(request, answer) or answer

    def route(self, request):
        url = urlsplit(request.path)
        match = re.fullmatch(
            f"(?:/api/models)?/{MODEL}(?:/(revision|tree|resolve)/([^/]+)/?(.*))?", url.path
        )
        if not match:
            return Answer(status=404, headers={"X-Error-Code": "RepoNotFound"})

        verb, revision, name = match.groups("main")
        if unquote(revision) not in ("main", "refs/pr/1", self.commit):
            return Answer(status=404, headers={"X-Error-Code": "RevisionNotFound"})
        if verb == "tree":
            return self.page(url)
        if verb == "resolve":
            return self.file(unquote(name), request)
        siblings = [{"rfilename": name} for name in self.files]
        return Answer({"id": MODEL, "sha": self.commit, "siblings": siblings})

    def page(self, url):
        first = int(parse_qs(url.query).get("cursor", [0])[0])
        rows = [entry(*file) for file in self.files.items()]
        link = f'<{self.url}{url.path}?recursive=true&cursor={first + PAGE_FILES}>; rel="next"'
        more = first + PAGE_FILES < len(rows)
        return Answer(rows[first : first + PAGE_FILES], headers={"Link": link} if more else {})

    def file(self, name, request):
        headers = {"X-Repo-Commit": self.commit}
        if name not in self.files:
            return Answer(status=404, headers=headers | {"X-Error-Code": "EntryNotFound"})

        content = self.files[name]
        headers["ETag"] = f'"{checksum(name, content)}"'
        if "Range" not in request.headers:
            return Answer(content, headers=headers)
        first = int(re.fullmatch(r"bytes=(\d+)-", request.headers["Range"])[1])
        headers["Content-Range"] = f"bytes {first}-{len(content) - 1}/{len(content)}"
        return Answer(content[first:], 206, headers)
