"""The console in a browser: its charts, a trial of each task, and its keys."""

import json
import re
import shlex
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import pytest
import soundfile
from checkpoints import edit
from daemon import PATIENCE_S, Daemon, wait_until
from every_task import FIXTURES, flags_for_every_task
from pictures import picture, saved
from playwright.sync_api import expect
from repositories import ADMIN, put
from scripted import CONTEXT, GREETING, THOUGHT
from speech import chirps, encode
from wire import SOFTMAX, softmax_json

pytestmark = [pytest.mark.full, pytest.mark.unsanitized]

MARKUP = """<img src=x onerror="alert('1')"> $(exit) \\ 🙂"""
ODD_NAME = """<b>it's "odd" $(exit) \\ 🙂</b>/embed"""


@pytest.fixture(scope="module")
def served(tmp_path_factory, reciter_folder):
    folder = tmp_path_factory.mktemp("console")
    put(folder / "repository", "adder", 3)
    put(folder / "repository", "<b>broken", model=b"junk")

    shorten = shutil.copytree(FIXTURES / "generators" / "t5", folder / "shorten")
    edit(shorten / "config.json", task_specific_params={"summarization": {"max_length": 9}})

    flags = [*flags_for_every_task(folder, reciter_folder), f"--model={shorten}"]
    flags += [f"--model={ODD_NAME}={FIXTURES}/checkpoints/distilbert-classifier"]
    flags += [f"--model=colbert={FIXTURES}/retrievers/colbert"]
    with Daemon(*ADMIN, f"--model-repository={folder}/repository", *flags) as daemon:
        daemon.console = f"http://{daemon.admin_address}/console/"
        yield daemon


@contextmanager
def frozen(daemon):
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        daemon.process.send_signal(signal.SIGCONT)


# The overview


def test_the_models_show_their_state_task_memory_and_cause(served, visit, screen):
    tab = visit(served.console.removesuffix("/"), screen)
    expect(tab.page.locator("#health")).to_have_text("Ready")
    expect(tab.row("embed")).to_contain_text(re.compile(r"Feature extraction · f32.*Ready"))
    expect(tab.row("embed").locator(".memory")).to_have_text(re.compile(r"[\d.]+ [KM]iB"))
    expect(tab.row("adder")).to_contain_text("version 3")
    expect(tab.row(ODD_NAME)).to_contain_text("Text classification")

    reason = served.admin("GET", "models/%3Cb%3Ebroken").json()["reason"]
    expect(tab.row("<b>broken").locator(".reason")).to_have_text(reason)
    expect(tab.row("<b>broken").locator(".state")).to_have_text("Failed")

    expect(tab.row("softmax")).to_have_count(0)
    tab.page.get_by_label("Show the built-in kernels").check()
    expect(tab.row("softmax")).to_contain_text("Ready")
    expect(tab.page.locator(".chart")).to_have_count(6)
    tab.look("overview")


def test_the_charts_follow_the_chosen_models_requests(served, visit, screen):
    tab = visit(served.console, screen)
    done = Event()

    def headline(title):
        return tab.page.locator(".chart", has_text=re.compile(f"^{title}")).locator("p b")

    def keep_asking():
        while not done.wait(0.05):
            served.request("POST", "/v1/completions", {"prompt": "a" * 99, "model": "chat"})

    with ThreadPoolExecutor() as pool:
        pool.submit(keep_asking)
        try:
            for title in "Requests a second", "Latency", "Items in a batch", "Tokens a second":
                expect(headline(title)).to_have_text(re.compile("[1-9]"))
            expect(headline("Queue")).to_have_text(re.compile(r"^\d+$"))
            expect(headline("Key/value cache")).to_have_text(re.compile("%"))
            expect(tab.page.locator(".line.series-1").first).to_have_attribute("d", re.compile("L"))

            tab.page.locator(".plot").first.hover(position={"x": 1, "y": 30})
            expect(tab.page.locator(".tick.right").first).to_have_text(re.compile(r"\d s ago"))

            tab.page.get_by_label("Model to chart").select_option("adder")
            expect(headline("Requests a second")).to_have_text("0")
            expect(tab.page.locator(".chart")).to_have_count(4)
        finally:
            done.set()


def test_rates_and_quantiles_are_right_across_a_reload(daemon, visit):
    def scrape(served, fast, slow):
        labels = r'model="a\"b",version="1",_tag="le"'
        buckets = {"0.1": fast, "0.5": fast + slow, "+Inf": fast + slow}
        lines = [f"tensord_requests_succeeded_total{{{labels}}} {served}"]
        lines += [f'tensord_t_bucket{{{labels},le="{le}"}} {buckets[le]}' for le in buckets]
        return "\n".join([*lines, f"tensord_t_count{{{labels}}} {fast + slow}"])

    script = """async (scrapes) => {
        const history = new (await import("./metrics.js")).History();
        scrapes.forEach((text, second) => history.add(text, 1000 * second));
        return history.readings('a"b').map((at) =>
            [at.rate("requests_succeeded_total"), at.quantile("t", 0.95)]);
    }"""
    scrapes = [scrape(500, 500, 0), scrape(510, 510, 0), scrape(30, 10, 20)]
    first, second = visit(f"http://{daemon.address}/console/").page.evaluate(script, scrapes)
    assert first == pytest.approx([10, 0.095])
    assert second == pytest.approx([20, 0.46])


# Trials

IMAGE, SOUND = """-a 'b'; "c".png""", "a, b.wav"

# The model, the trial if it is not the first, what is entered, and what the result then has.
TRIALS = [
    ("embed", None, {"Others": f"a fox\n\n{MARKUP}"}, MARKUP),
    ("embed", "Vector", {}, "elements, of length 1.000"),
    ("sparse", None, {}, "Token "),
    ("colbert", None, {}, "Air scatters"),
    ("colbert", "Vector", {}, "vectors of"),
    ("rerank", None, {"Query": "it's"}, "Bread needs yeast"),
    (ODD_NAME, None, {}, "0."),
    ("judge", "Your own labels", {}, "billing"),
    ("entities", None, {"Text": f"🙂🙂 the fox {MARKUP}"}, "🙂"),
    ("answer", None, {}, "Marie Curie"),
    ("fill", None, {}, "0."),
    ("rewrite", None, {}, ""),
    ("shorten", None, {}, ""),
    ("recognize", None, {"An image": IMAGE}, "0."),
    ("picture", None, {"An image": IMAGE}, "elements"),
    ("caption", None, {"An image": IMAGE, "Labels": "100%s\nit's"}, "100%s"),
    ("detect", None, {"An image": IMAGE, "Least score": "0"}, "0."),
    ("hear", None, {"A recording": SOUND}, "0:0"),
    ("adder", None, {}, "4, 4, 4"),
]


def choose(tab, model, trial=None):
    name = tab.page.get_by_text(model, exact=True).and_(tab.page.locator(".name"))
    tab.page.locator("#choices a").filter(has=name).click()
    expect(tab.page.locator("#trial h1")).to_have_text(model)
    expect(tab.page.locator("#choices [aria-current]")).to_be_in_viewport()
    if trial:
        tab.button(trial).click()


def run(tab):
    tab.button("Run").click()
    result = tab.page.get_by_role("status", name="Result")
    expect(result).to_have_attribute("aria-busy", "false")
    return result


def run_curl(tab, folder=None, key=""):
    """What the command that the page shows prints."""
    command = tab.page.locator("#trial .curl code").text_content()
    script = f"KEY={key}; no_proxy='*'; export no_proxy\n{command}"
    options = {"cwd": folder, "capture_output": True, "text": True, "timeout": PATIENCE_S}
    return subprocess.run(["sh", "-c", script], check=True, **options).stdout


def streamed_choices(text):
    chunks = map(json.loads, re.findall(r"^data: (\{.*)", text, re.M))
    return [choice for chunk in chunks for choice in chunk["choices"]]


def test_each_task_shows_its_result_and_an_equal_curl_command(served, visit, screen, tmp_path):
    (tmp_path / IMAGE).write_bytes(saved(picture(320, 200)))
    (tmp_path / SOUND).write_bytes(encode(chirps(2)))
    tab = visit(served.console + "#/try/", screen)

    for index, (model, trial, entries, shown) in enumerate(TRIALS):
        choose(tab, model, trial)
        for label, value in entries.items():
            field = tab.page.locator("#trial").get_by_label(re.compile(f"^{label}"))
            if value in (IMAGE, SOUND):
                field.set_input_files(tmp_path / value)
            else:
                field.fill(value)

        expect(run(tab)).to_contain_text(shown)
        reply = json.loads(tab.page.locator("#trial details code").text_content())
        assert json.loads(run_curl(tab, tmp_path)) == reply, model
        tab.look(f"trial-{index}")

        if model == "entities":
            text = entries["Text"]
            marks = "marks => marks.map(mark => mark.firstChild.data)"
            assert reply
            assert tab.page.locator("mark").evaluate_all(marks) == [
                text[each["start"] : each["end"]] for each in reply
            ]
        if model in ("rewrite", "shorten"):
            assert [tab.page.locator(".result").text_content()] == list(reply[0].values())
        if model == "detect":
            expect(tab.page.locator(".box")).to_have_count(len(reply))


def test_a_text_is_continued_as_a_stream(served, visit, screen):
    tab = visit(served.console + "#/try/chat", screen)
    tab.button("Continue a text").click()
    expect(run(tab)).to_have_text(f"Once upon a time{GREETING}")
    assert "".join(choice["text"] for choice in streamed_choices(run_curl(tab))) == GREETING

    choose(tab, "rewrite", "Instruct")
    tab.page.get_by_label("Most tokens").fill("5")
    tab.page.get_by_label("Temperature").fill("0")
    shown = run(tab).text_content()
    assert shown == "".join(choice["text"] for choice in streamed_choices(run_curl(tab)))


def test_a_refusal_shows_its_cause(served, visit):
    tab = visit(served.console + "#/try/adder")
    tab.expected.append("status of 400")
    tab.page.get_by_label("Request").fill('{"inputs": [{"name": "<i>"')
    run(tab)
    expect(tab.page.get_by_role("alert")).to_have_text(json.loads(run_curl(tab))["error"])

    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 3], "data": [1, float("nan"), 2]}
    tab.page.get_by_label("Request").fill(json.dumps({"inputs": [tensor]}))
    expect(run(tab)).to_contain_text("4, NaN, 5")
    expect(tab.page.get_by_role("alert")).to_have_count(0)


def test_the_curl_command_has_nothing_that_a_terminal_would_act_on(served, visit):
    """Where a pasted DEL erases, three of them would take the quoting off the rest."""
    text = "'\x7f\x7f\x7f; exit \x9b \u202e é"
    tab = visit(served.console + "#/try/rerank")
    tab.page.get_by_label("Query").fill(text)
    command = tab.page.locator("#trial .curl code").text_content()
    assert command.replace("\n", "").isprintable()
    assert json.loads(shlex.split(command)[-1])["query"] == text


def test_large_integers_are_shown_exactly(served, visit):
    tab = visit(served.console + "#/try/adder")
    data = "[9007199254740993,-9223372036854775807,0.30000000000000004,1234567890123456.5]"
    reply = f'{{"outputs":[{{"name":"y","datatype":"INT64","shape":[4],"data":{data}}}]}}'
    tab.page.route("**/infer", lambda route: route.fulfill(body=reply))
    expect(run(tab)).to_contain_text(data[1:-1].replace(",", ", "))
    assert tab.page.locator("#trial details code").text_content() == reply


def test_the_microphone_stops_once_its_button_is_gone(served, visit):
    watch = """() => {
        const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
        navigator.mediaDevices.getUserMedia = async (what) => (window.heard = await open(what));
    }"""
    for leave in (
        lambda: tab.page.get_by_role("link", name="Overview").click(),
        lambda: served.admin("DELETE", "models/hear"),
    ):
        with visit(served.console + "#/try/hear") as tab:
            tab.page.evaluate(watch)
            tab.button("Record").click()
            expect(tab.button("Stop recording")).to_be_visible()
            try:
                leave()
                wait_until(lambda: not tab.page.evaluate("heard.active"), "the microphone to stop")
            finally:
                served.admin("POST", "models/hear/load")


def test_the_microphone_and_a_dropped_file(served, visit, screen, tmp_path):
    tab = visit(served.console + "#/try/hear", screen)
    tab.button("Record").click()
    expect(tab.button("Stop recording")).to_be_visible()
    tab.page.wait_for_timeout(700)
    tab.button("Stop recording").click()
    with tab.page.expect_download() as download:
        tab.page.get_by_role("link", name="Save it").click()
    download.value.save_as(tmp_path / "recording.wav")

    sound = soundfile.info(tmp_path / "recording.wav")
    assert (sound.samplerate, sound.channels) == (16000, 1)
    run(tab)
    reply = json.loads(tab.page.locator("#trial details code").text_content())
    assert reply["duration"] == pytest.approx(sound.duration, abs=0.001)
    assert json.loads(run_curl(tab, tmp_path)) == reply

    choose(tab, "recognize")
    make = """(bytes) => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([Uint8Array.from(bytes)], "dropped.png"));
        return transfer;
    }"""
    transfer = tab.page.evaluate_handle(make, list(saved(picture(20, 20))))
    tab.page.locator(".drop").dispatch_event("drop", {"dataTransfer": transfer})
    expect(tab.page.locator("#trial .curl")).to_contain_text("@dropped.png")
    expect(run(tab).locator("li")).not_to_have_count(0)


def test_a_chat(served, visit, screen):
    tab = visit(served.console + "#/try/", screen)
    message, turns = tab.page.get_by_label("Message"), tab.page.locator(".turn")

    def say(text):
        message.fill(text)
        tab.button("Send").click()

    tab.page.get_by_label("System prompt").fill("Be brief.")
    say(MARKUP)
    expect(turns.last.locator(".quiet")).to_contain_text("5 tokens · first after")
    say(f"Think{THOUGHT}")
    expect(turns.locator(".text")).to_have_text([MARKUP, GREETING, "Think|", "It makes four."])
    turns.last.get_by_text("Reasoning").click()
    expect(turns.last.get_by_text("Two and two.")).to_be_visible()
    tab.look("chat")

    expect(tab.page.locator("#trial .curl")).to_contain_text(f'"content":"{GREETING}"')
    deltas = [choice["delta"] for choice in streamed_choices(run_curl(tab))]
    assert "".join(delta.get("content") or "" for delta in deltas) == "It makes four."

    # A message that gets no reply can be sent again.
    with frozen(served):
        say("Wait")
        expect(turns).to_have_count(6)
        tab.button("Stop").click() if screen == "phone" else message.press("Escape")
        expect(message).to_have_value("Wait")

    tab.expected.append("status of 400")
    say("a" * CONTEXT)
    expect(tab.page.get_by_role("alert")).to_contain_text("prompt is too long")
    expect(turns).to_have_count(4)

    tab.button("New conversation").click()
    expect(turns).to_have_count(0)
    expect(tab.page.locator("#trial .curl")).not_to_contain_text(GREETING)


def test_the_browser_takes_no_string_as_markup(served, visit):
    tab = visit(served.console)
    tab.expected.append("TrustedHTML")
    script = "(text) => { try { document.body.innerHTML = text } catch (e) { return e.name } }"
    assert tab.page.evaluate(script, MARKUP) == "TypeError"


def test_by_keyboard_alone(served, visit, screen):
    tab = visit(served.console, screen)
    keys, dialog = tab.page.keyboard, tab.page.get_by_role("dialog")

    tab.tab_to(tab.button("Settings adder"))
    keys.press("Enter")
    expect(dialog.get_by_label("Settings")).to_be_focused()
    keys.press("Escape")
    expect(tab.button("Settings adder")).to_be_focused()

    # The focus outlasts the page's updates.
    with tab.page.expect_response("**/metrics*"):
        tab.tab_to(tab.page.get_by_role("link", name="Try chat"))
    keys.press("Enter")
    tab.tab_to(tab.page.get_by_label("Message"), within=4)
    keys.type("Hi")
    keys.press("Shift+Enter")
    keys.type("you")
    keys.press("Enter")
    expect(tab.page.locator(".turn .text")).to_have_text(["Hi\nyou", GREETING])

    tab.tab_to(tab.page.locator("#choices a", has_text="Text ranking"), key="Shift+Tab")
    keys.press("Enter")
    tab.tab_to(tab.page.get_by_label("Documents"), within=2)
    keys.press("Control+Enter")
    expect(tab.page.locator(".scores li")).to_have_count(3)

    tab.tab_to(tab.button("Copy"))
    keys.press("Space")
    expect(tab.button("Copied")).to_be_focused()
    copied = tab.page.evaluate("navigator.clipboard.readText()")
    assert copied == tab.page.locator("#trial .curl code").text_content()


# Keys, and who may do what


def test_it_asks_for_a_key_and_offers_what_that_allows(visit, screen, tmp_path):
    put(tmp_path / "models", "m")
    for kind in "api", "admin":
        (tmp_path / kind).write_text(f"{kind}-secret")
    keys = [f"--{kind}-key-file={tmp_path / kind}" for kind in ("api", "admin")]

    with (
        Daemon(f"--model-repository={tmp_path}/models", *keys) as daemon,
        visit(f"http://{daemon.address}/console/", screen) as tab,
    ):

        def enter(key):
            tab.page.get_by_role("dialog").get_by_label("Key").fill(key)
            tab.page.keyboard.press("Enter")

        enter("guess")
        expect(tab.page.get_by_role("dialog")).to_contain_text("The key is wrong.")
        tab.look("key")
        enter("api-secret")
        expect(tab.row("m")).to_contain_text("Ready")
        expect(tab.page.locator("#models button:visible")).to_have_count(0)
        expect(tab.page.locator("#not-admin")).to_be_visible()

        tab.page.get_by_role("link", name="Try m").click()
        expect(tab.page.get_by_label("Request")).not_to_be_empty()
        expect(run(tab)).to_contain_text("2, 2, 2")
        assert "outputs" in json.loads(run_curl(tab, key="api-secret"))
        assert "secret" not in tab.page.content() + tab.page.url

        tab.button("Key").click()
        enter("admin-secret")
        expect(tab.page.get_by_role("dialog")).to_have_count(0)
        tab.page.goto(f"http://{daemon.address}/console/")
        expect(tab.button("Unload m")).to_be_visible()

        tab.button("Key").click()
        tab.button("Forget it").click()
        expect(tab.page.get_by_role("alert")).to_have_text("This server needs a key.")
        expect(tab.row("m")).to_be_hidden()


def test_it_works_under_a_prefix(daemon, visit):
    tab = visit("about:blank")
    root = f"http://{daemon.address}/"

    def proxy(route):
        assert route.request.url.startswith(f"{root}prefix/")
        route.continue_(url=route.request.url.replace("/prefix/", "/"))

    tab.page.route("**", proxy)
    tab.page.goto(f"{root}prefix/console/#/try/softmax")
    expect(tab.page.get_by_label("Request")).not_to_be_empty()
    expect(run(tab)).to_contain_text("FP32")
    expect(tab.page.locator("#trial .curl")).to_contain_text(f"{root}prefix/v2/models/softmax")


def test_it_tells_of_an_outage_and_recovers(visit):
    with Daemon() as daemon:
        tab = visit(f"http://{daemon.address}/console/")
        tab.expected.append("net::ERR_")
        expect(tab.page.locator("#no-models")).to_be_visible()
        expect(tab.page.locator("#health")).to_have_text("Online")
    expect(tab.page.get_by_role("alert")).to_have_text("The server cannot be reached.")
    expect(tab.page.locator("#health")).to_have_text("Offline")

    with Daemon(f"--listen={daemon.address}"), tab:
        expect(tab.page.locator("#health")).to_have_text("Online")
        expect(tab.page.get_by_role("alert")).to_have_count(0)


def test_a_page_of_another_origin_reads_replies_only_if_it_is_allowed(daemon, visit, tmp_path):
    """Any document of another daemon's will do as that page."""
    script = """async ([url, body]) => {
        const headers = { Authorization: "Bearer key", "Content-Type": "application/json" };
        const reply = await fetch(url, { method: "POST", headers, body }).catch(() => null);
        return reply && [(await reply.json()).model_name, reply.headers.has("X-Request-Id")];
    }"""
    (tmp_path / "keys").write_text("key")
    flags = f"--api-key-file={tmp_path}/keys", f"--allow-origin=http://{daemon.address}"
    with Daemon(*flags) as called:
        call = [f"http://{called.address}{SOFTMAX}", softmax_json().decode()]
        allowed = visit(f"http://{daemon.address}/v2")
        stranger = visit(f"http://{daemon.address.replace('127.0.0.1', 'localhost')}/v2")
        allowed.expected.append("status of 404")  # its icon
        stranger.expected += ["status of 404", "CORS policy", "net::ERR_FAILED"]
        assert allowed.page.evaluate(script, call) == ["softmax", True]
        assert stranger.page.evaluate(script, call) is None
