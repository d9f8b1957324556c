"""The console's files, as the daemon serves them. test_console.py has them in a browser."""

from pathlib import Path

import pytest
from wire import assert_refused

PAGE = Path(__file__).parents[3] / "server" / "console" / "page"
TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


def test_each_file_is_built_in_and_served_under_the_policy(daemon):
    for file in PAGE.iterdir():
        reply = daemon.request("GET", f"/console/{file.name}")
        assert (reply.status, reply.body) == (200, file.read_bytes()), file.name
        assert reply.headers.get_content_type() == TYPES[file.suffix]
        assert reply.headers["X-Content-Type-Options"] == "nosniff"

        rules = map(str.split, reply.headers["Content-Security-Policy"].split(";"))
        policy = {name: values for name, *values in rules}
        assert policy["default-src"] == policy["frame-ancestors"] == ["'none'"]
        assert policy["script-src"] == policy["style-src"] == policy["connect-src"] == ["'self'"]


def test_its_folder_is_the_page(daemon):
    assert daemon.request("GET", "/console/?x").body == (PAGE / "index.html").read_bytes()
    reply = daemon.request("GET", "/console")
    assert (reply.status, reply.headers["Location"]) == (308, "./console/")


@pytest.mark.parametrize("name", ["absent.js", "../console.c", "page/index.html", "api.js/"])
def test_it_has_no_other_file(daemon, name):
    assert_refused(daemon.request("GET", f"/console/{name}"), 404, "no file")
