"""Models are found, by name or by kind, as others come and go."""

import shutil

from daemon import Daemon
from repositories import ADMIN, added, adder, put, rescan, serve
from texts import EMBEDDER, model_flags


def test_each_of_many_models_is_found_after_others_have_gone(tmp_path):
    for number in range(40):
        put(tmp_path, f"m{number}", model=adder(number))
    with serve(tmp_path) as daemon:
        for number in range(0, 40, 2):
            shutil.rmtree(tmp_path / f"m{number}")
        put(tmp_path, "late", model=adder(99))
        rescan(daemon)

        for number in range(0, 40, 2):
            assert "unknown model" in daemon.request("GET", f"/v2/models/m{number}").error
            assert added(daemon, f"m{number + 1}") == number + 1
        assert added(daemon, "late") == 99


def test_the_only_embedder_is_the_one_that_is_loaded_now():
    def status_after(method, path):
        assert daemon.admin(method, path).status == 200
        return daemon.request("POST", "/embed", {"inputs": "a"}).status

    with Daemon(*ADMIN, *model_flags(EMBEDDER, "prompted")) as daemon:
        other = "models/" + EMBEDDER.replace("/", "%2F")
        assert status_after("GET", "status") == 400
        assert status_after("DELETE", other) == 200
        assert status_after("POST", "models/prompted/reload") == 200
        assert status_after("DELETE", "models/prompted") == 404
        assert status_after("POST", f"{other}/reload") == 200
