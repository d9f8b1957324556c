"""Loading and unloading models from the console, in a browser."""

import re
from threading import Event

import pytest
from daemon import PATIENCE_S, Daemon
from playwright.sync_api import expect
from repositories import ADMIN, added, put, serve
from texts import CHECKPOINTS, answer

pytestmark = [pytest.mark.full, pytest.mark.unsanitized]

EMBEDDER = CHECKPOINTS / "mpnet-embedder"


def console_of(daemon):
    return f"http://{daemon.admin_address or daemon.address}/console/"


def test_unloading_and_loading_by_keyboard(visit, screen, tmp_path):
    put(tmp_path, "m")
    put(tmp_path, "broken", model=b"junk")
    with serve(tmp_path) as daemon, visit(console_of(daemon), screen) as tab:
        keys = tab.page.keyboard
        tab.tab_to(tab.button("Unload m"))
        keys.press("Enter")
        expect(tab.button("Cancel")).to_be_focused()
        tab.tab_to(tab.button("Unload"), within=1)
        keys.press("Enter")
        expect(tab.row("m").locator(".state")).to_have_text("Unloaded")
        assert daemon.request("GET", "/v2/models/m/ready").status == 404

        expect(tab.button("Load m")).to_be_enabled()
        expect(tab.button("Load m")).to_be_focused()
        keys.press("Enter")
        expect(tab.row("m").locator(".state")).to_have_text("Ready")
        assert added(daemon, "m") == 1

        tab.button("Load broken").click()
        expect(tab.page.get_by_role("alert")).to_contain_text("cannot load model 'broken'")


def test_a_new_model_and_its_settings(visit, screen):
    with Daemon(*ADMIN) as daemon, visit(console_of(daemon), screen) as tab:
        dialog = tab.page.get_by_role("dialog")

        def submit(settings, button):
            dialog.get_by_label("Settings").fill(settings)
            tab.button(button).click()

        def settings():
            return daemon.admin("GET", "models/org%2Fload").json()["settings"]

        tab.button("Load a model").click()
        dialog.get_by_label("Name").fill("org/load")
        submit("precision int8", "Load")
        expect(dialog.get_by_role("alert")).to_contain_text("key = value")
        submit("precision = int8\nprecision = f32", "Load")
        expect(dialog.get_by_role("alert")).to_have_text("precision is set twice.")
        dialog.get_by_label("Settings").fill("device = cuda:0\ndevice = cuda:1")
        expect(dialog.locator(".curl")).to_contain_text('{"device":"cuda:0,cuda:1"}')
        submit("source = /absent/model.onnx", "Load")
        expect(dialog.get_by_role("alert")).to_contain_text("/absent/model.onnx")
        tab.look("load")

        submit(f"source = {EMBEDDER}\n\n# small\nmax-request-texts = 7", "Load")
        expect(dialog).to_have_count(0)
        expect(tab.row("org/load")).to_contain_text("Ready")
        assert settings() == {"source": str(EMBEDDER), "max-request-texts": "7"}

        tab.button("Settings org/load").click()
        expect(dialog.get_by_label("Settings")).to_have_value(re.compile("max-request-texts = 7"))
        submit(f"source = {EMBEDDER}\nprecision = int8", "Apply")
        expect(tab.row("org/load")).to_contain_text("int8")
        assert settings() == {"source": str(EMBEDDER), "precision": "int8"}


def test_a_download_shows_its_progress(visit, screen, hub):
    files = [path for path in EMBEDDER.rglob("*") if path.is_file()]
    hub.files = {str(path.relative_to(EMBEDDER)): path.read_bytes() for path in files}
    seen = Event()

    def hold_the_weights(request, _):
        if request.method == "GET" and request.path.endswith(".safetensors"):
            seen.wait(PATIENCE_S)

    hub.tamper = hold_the_weights
    with Daemon(*ADMIN, "--allow-pull", env=hub.env) as daemon:
        with visit(console_of(daemon), screen) as tab:
            dialog = tab.page.get_by_role("dialog")
            try:
                tab.button("Load a model").click()
                dialog.get_by_label("Name").fill("acme/tiny")
                tab.button("Load").click()
                expect(dialog.locator(".progress")).to_contain_text("Downloading")

                tab.button("Close").click()
                expect(tab.row("acme/tiny").get_by_role("progressbar")).to_be_visible()
                tab.look("download")
            finally:
                seen.set()
            expect(tab.row("acme/tiny").locator(".state")).to_have_text("Ready")
            expect(tab.page.get_by_role("progressbar")).to_have_count(0)
        assert answer(daemon, "/embed", inputs="a")


@pytest.mark.parametrize("is_admin", [True, False])
def test_a_model_on_standby_is_loaded_to_be_tried(visit, is_admin):
    flags = f"--model=m={EMBEDDER}", "--load-on-demand", "--memory-budget=1GiB"
    with Daemon(*ADMIN * is_admin, *flags) as daemon, visit(console_of(daemon)) as tab:
        if is_admin:
            expect(tab.row("m").locator(".state")).to_have_text("Standby")
            expect(tab.page.locator("#memory")).to_have_text("0 B of a budget of 1 GiB")
        tab.page.get_by_role("link", name="Try m").click()
        tab.button("Load it now").click()
        tab.button("Run").click()
        expect(tab.page.locator(".scores li")).to_have_count(3)


def test_another_page_cannot_wake_a_model(daemon, visit):
    """Any document of another daemon's will do as that page."""
    show_as_image = "(src) => Object.assign(new Image(), { src }).decode().catch(() => null)"
    with Daemon(*ADMIN, f"--model=m={EMBEDDER}", "--load-on-demand") as called:
        tab = visit(f"http://{daemon.address}/v2")
        tab.expected.append("Failed to load resource")
        tab.page.evaluate(show_as_image, f"http://{called.address}/v2/models/m")
        tab.page.evaluate(show_as_image, f"http://{called.admin_address}/admin/models/m/plan")
        assert called.admin("GET", "models/m").json()["state"] == "STANDBY"


def test_a_client_in_explicit_mode_loads_and_unloads(visit, tmp_path):
    put(tmp_path, "m")
    flags = f"--model-repository={tmp_path}", "--model-control-mode=explicit"
    with Daemon(*flags) as daemon, visit(console_of(daemon)) as tab:
        tab.button("Load m").click()
        expect(tab.row("m").locator(".state")).to_have_text("Ready")
        expect(tab.button("Settings m")).to_have_count(0)
        expect(tab.button("Load a model")).to_have_count(0)

        tab.button("Unload m").click()
        tab.button("Unload").click()
        expect(tab.row("m").locator(".state")).to_have_text("Unloaded")
