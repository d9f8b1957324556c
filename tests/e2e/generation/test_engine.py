"""The engine's promises: the same tokens in any company, pages that are shared and given back."""

import json
import os
import random
import re
import select
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from daemon import Daemon, failed_start, wait_until
from decoders import DECODERS, EOS, TEMPLATE, token_ids, write_checkpoint

pytestmark = pytest.mark.threads

# Wide enough that several threads share a step. Phi-3 changes its angles after 32 tokens.
WIDE = DECODERS["llama3"].changed(hidden_size=256, intermediate_size=512)
MODELS = {"wide": WIDE, "moe": DECODERS["qwen3-moe-mixed"], "phi3": DECODERS["phi3"]}
PROMPTS = [token_ids(length) for length in (1, 5, 20, 31, 32, 33, 64, 70)]

# Two tokens are far likelier than the rest, so that some guesses are right and some are wrong.
SETTINGS = {"seed": 7, "logit_bias": {"65": 9, "66": 7}, "top_p": 0.98, "logprobs": 2}
SETTINGS |= {"max_tokens": 100, "ignore_eos": True}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("decoders")
    return {
        name: write_checkpoint(root / name, model, template=TEMPLATE)
        for name, model in MODELS.items()
    }


def serve(folder, *flags):
    return Daemon("--model", f"m={folder}", "--device", "cpu", *flags)


@pytest.fixture(scope="module")
def wide(folders):
    with serve(folders["wide"]) as daemon:
        yield daemon


def post(daemon, prompt, headers=None, **fields):
    return daemon.request("POST", "/v1/completions", {"prompt": prompt} | fields, headers)


def replies(daemon, prompt, **fields):
    reply = post(daemon, prompt, **SETTINGS | fields)
    assert reply.status == 200, reply.body
    return [(choice["text"], choice["logprobs"]) for choice in reply.json()["choices"]]


def one_by_one(daemon):
    return [replies(daemon, prompt)[0] for prompt in PROMPTS]


def all_at_once(daemon):
    """Sixteen sequences: one request with every prompt, and a request for each."""
    with ThreadPoolExecutor(1 + len(PROMPTS)) as pool:
        together, *apart = pool.map(lambda prompt: replies(daemon, prompt), [PROMPTS, *PROMPTS])
    assert together == [choice for [choice] in apart]
    return together


@pytest.mark.parametrize(
    ("name", "precision"), [("wide", "auto"), ("wide", "int8"), ("moe", "int8"), ("phi3", "auto")]
)
def test_one_seed_gives_the_same_tokens_and_log_probabilities(folders, name, precision):
    def start(*flags):
        return serve(folders[name], "--precision", precision, *flags)

    with start("--threads=1", "--max-draft-tokens=0") as plain:
        alone = one_by_one(plain)
        assert plain.metric("tensord_drafted_tokens_total") == 0
        assert plain.metric("tensord_cached_tokens_total") == 0
        assert one_by_one(plain) == alone
        assert plain.metric("tensord_cached_tokens_total") == 32 + 32 + 64

    with start("--threads=3") as guessing:
        assert one_by_one(guessing) == alone
        accepted = guessing.metric("tensord_accepted_tokens_total")
        assert 0 < accepted < guessing.metric("tensord_drafted_tokens_total")
        assert all_at_once(guessing) == alone

    with start("--threads=2", "--kv-cache-bytes=96KiB", "--max-batch-tokens=3") as cramped:
        assert all_at_once(cramped) == alone
        assert cramped.metric("tensord_preemptions_total") > 0
        assert cramped.metric("tensord_kv_cache_used_bytes") == 0


def test_choices_differ_and_the_first_is_the_one_that_comes_alone(wide):
    choices = replies(wide, PROMPTS[-1], n=4)
    assert choices[0] == replies(wide, PROMPTS[-1])[0]
    assert len({text for text, _ in choices}) == 4


def test_replies_with_no_seed_differ(wide):
    assert replies(wide, PROMPTS[1], seed=None) != replies(wide, PROMPTS[1], seed=None)
    first, second = replies(wide, [PROMPTS[1]] * 2, seed=None)
    assert first != second


def test_an_echo_scores_the_tokens_that_are_cached_too(wide):
    prompt = token_ids(300)
    [first], [again] = (replies(wide, prompt, echo=True, max_tokens=1) for _ in range(2))
    assert first == again
    assert len(first[1]["token_logprobs"]) == 301

    for _, scores in replies(wide, prompt, echo=True, max_tokens=1, n=3):
        assert scores["top_logprobs"][:-1] == first[1]["top_logprobs"][:-1]


def test_an_end_token_ends_a_reply_unless_it_is_ignored(wide):
    def ending(**fields):
        reply = post(wide, PROMPTS[1], logit_bias={str(EOS): 100}, max_tokens=5, **fields).json()
        return reply["choices"][0]["finish_reason"], reply["usage"]["completion_tokens"]

    assert ending() == ("stop", 1)
    assert ending(ignore_eos=True) == ("length", 5)


# The cache


def cached_tokens(daemon, prompt, key=None, **fields):
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    reply = post(daemon, prompt, headers, max_tokens=1, **fields)
    return reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_a_prompt_is_found_again_only_with_the_same_key_and_salt(folders, tmp_path):
    keys = ["a" * 32, "b" * 32]
    (tmp_path / "keys").write_text("\n".join(keys))
    prompt = token_ids(100)
    with serve(folders["wide"], "--api-key-file", tmp_path / "keys") as daemon:
        assert cached_tokens(daemon, prompt, keys[0]) == 0
        assert cached_tokens(daemon, prompt, keys[0]) == 96
        assert cached_tokens(daemon, [*prompt[:70], 0, 0, *prompt], keys[0]) == 64
        assert cached_tokens(daemon, prompt, keys[1]) == 0
        assert cached_tokens(daemon, prompt, keys[0], cache_salt="mine") == 0
        assert cached_tokens(daemon, prompt, keys[0], cache_salt="mine") == 96


def open_stream(daemon, prompt, **fields):
    body = json.dumps({"prompt": prompt, "stream": True, "ignore_eos": True} | fields)
    sock = daemon.connect()
    head = f"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
    sock.sendall(f"{head}\r\n\r\n{body}".encode())
    return sock


@pytest.fixture(scope="module")
def long_context(tmp_path_factory):
    """32 MiB hold just its context. A reply of that length takes longer than any test."""
    model = WIDE.changed(max_position_embeddings=65536)
    return write_checkpoint(tmp_path_factory.mktemp("long") / "m", model, template=TEMPLATE)


def has_answer(sock):
    return bool(select.select([sock], [], [], 0)[0])


def await_metric(daemon, name, value):
    wait_until(lambda: daemon.metric(f"tensord_{name}") == value, f"{name} to be {value}")


def assert_a_gateway_sees(daemon, waiting, running):
    text = daemon.request("GET", "/metrics").body.decode()
    page = {series: float(value) for series, value in re.findall(r"(?m)^(\w\S+) (.+)", text)}
    used, limit = (
        page[f'tensord_{name}{{model="m",version="1"}}']
        for name in ("kv_cache_used_bytes", "max_kv_cache_bytes")
    )
    assert page["vllm:num_requests_waiting"] == waiting
    assert page["vllm:num_requests_running"] == running
    assert 0 < page["vllm:kv_cache_usage_perc"] == pytest.approx(used / limit)
    assert page['vllm:cache_config_info{block_size="32",num_gpu_blocks="2048"}'] == 1


def test_requests_wait_for_pages_within_their_limits_and_go_on_once_a_client_leaves(long_context):
    # On a slow machine, the large prompt is more work than a queue holds by default.
    limits = "--kv-cache-bytes=32MiB", "--max-queue-requests=4", "--max-queue-seconds=0"
    with serve(long_context, *limits) as daemon:
        holder = open_stream(daemon, PROMPTS[-1], max_tokens=65000, stream=False)
        await_metric(daemon, "running_sequences", 1)
        large = open_stream(daemon, [1] * 65500)
        await_metric(daemon, "waiting_sequences", 1)
        small = open_stream(daemon, [[1]] * 100, max_tokens=1)
        await_metric(daemon, "waiting_sequences", 2)
        assert_a_gateway_sees(daemon, waiting=2, running=1)

        hasty = {"text_input": "a", "parameters": {"timeout": 100_000}}
        assert "timeout" in daemon.request("POST", "/v2/models/m/generate", hasty).error

        flood = [open_stream(daemon, [1], max_tokens=1) for _ in range(20)]
        refused = wait_until(lambda: next(filter(has_answer, flood), None), "a refusal")
        assert b"--max-queue-requests" in refused.recv(4096)

        large.close()
        assert small.recv(12) == b"HTTP/1.1 200"
        for sock in [holder, small, *flood]:
            sock.close()
        await_metric(daemon, "kv_cache_used_bytes", 0)
        await_metric(daemon, "running_requests", 0)
        assert daemon.metric("vllm:kv_cache_usage_perc") == 0


def test_a_client_that_does_not_read_holds_no_pages(long_context):
    with (
        serve(long_context, "--send-timeout=10m") as daemon,
        open_stream(daemon, [1], max_tokens=65000, n=16, logprobs=20) as sock,
    ):
        wait_until(lambda: has_answer(sock), "the first token")
        await_metric(daemon, "kv_cache_used_bytes", 0)


def test_a_prompt_gets_in_beside_more_sequences_than_a_batch_holds(long_context):
    with serve(long_context) as daemon:
        crowd = [open_stream(daemon, [1], max_tokens=65000, n=128, stream=False) for _ in range(3)]
        await_metric(daemon, "running_sequences", 3 * 128)
        assert post(daemon, PROMPTS[-1], max_tokens=2).status == 200
        for sock in crowd:
            sock.close()


def test_requests_that_queue_together_share_their_start(folders):
    prompts = [[*token_ids(3000), last] for last in range(6)]
    with serve(folders["wide"]) as daemon, ThreadPoolExecutor(len(prompts)) as pool:
        found = pool.map(lambda prompt: cached_tokens(daemon, prompt), prompts)
        assert sorted(found)[1:] == [3000 // 32 * 32] * 5


# The context


def test_a_full_context_ends_a_reply_and_a_longer_prompt_is_refused(folders):
    with serve(folders["wide"], "--max-context-tokens=50") as daemon:
        for length in 45, 50:
            reply = post(daemon, token_ids(length), max_tokens=1000, ignore_eos=True).json()
            assert reply["choices"][0]["finish_reason"] == "length"
            assert reply["usage"]["total_tokens"] == 50

        for prompt, count in (token_ids(51), "51"), ("a" * 77, "77"), ("a " * 10**6, "over 100050"):
            reply = post(daemon, prompt)
            assert (reply.status, reply.error["code"]) == (400, "context_length_exceeded")
            assert f"has {count} tokens" in reply.error["message"]
            assert "is 50 (--max-context-tokens)" in reply.error["message"]


def test_a_small_cache_shortens_the_context(folders):
    with serve(folders["wide"], "--kv-cache-bytes=32KiB") as daemon:
        assert "has a context of 64 tokens, of its own 4096" in daemon.log()
        assert "is 64 (--kv-cache-bytes)" in post(daemon, token_ids(65)).error["message"]

    log = failed_start("--model", folders["wide"], "--kv-cache-bytes=1KiB")
    assert "32 tokens take 16384 bytes of key/value cache, and the limit is 1024" in log


@pytest.mark.parametrize(
    ("prompt", "fields", "cause"),
    [
        ("", {}, "the prompt has no tokens"),
        ([[1], [1, 260]], {}, "prompt 1: token id 260 is outside the vocabulary of 260"),
        ([[1], [2]], {"n": 65}, "may have 128 choices"),
        ([1], {"temperature": -1}, "temperature is -1"),
        ([1], {"logit_bias": {"1": 101}}, "must have from -100 to 100"),
        ([1], {"stop": "x" * 1025}, "a stop string has 1025 bytes"),
    ],
)
def test_a_bad_request_is_refused_by_its_cause(wide, prompt, fields, cause):
    reply = post(wide, prompt, **fields)
    assert reply.status == 400
    assert cause in reply.error["message"]


# The soak


@pytest.mark.full
@pytest.mark.unsanitized
def test_memory_stays_flat_while_clients_come_and_leave(folders):
    """$TENSORD_SOAK_SECONDS sets the length."""
    seconds = float(os.environ.get("TENSORD_SOAK_SECONDS", "10"))

    def visit_until(end, seed):
        draw = random.Random(seed)
        while time.monotonic() < end:
            time.sleep(draw.uniform(0, 0.5))
            prompt = [draw.randrange(256) for _ in range(draw.randrange(1, 200))]
            with open_stream(daemon, prompt, max_tokens=100, n=draw.randrange(1, 3)) as sock:
                for _ in range(draw.randrange(4)):
                    assert sock.recv(4096)
            if draw.random() < 0.2:
                assert replies(daemon, PROMPTS[-1]) == expected

    def resident_after_a_fifth(fifth):
        end = time.monotonic() + seconds / 5
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(visit_until, [end] * 8, range(8 * fifth, 8 * fifth + 8)))
        wait_until(lambda: daemon.metric("tensord_kv_cache_used_bytes") == 0, "free pages")
        return daemon.resident_bytes() / 2**20

    with serve(folders["wide"], "--kv-cache-bytes=512KiB") as daemon:
        expected = replies(daemon, PROMPTS[-1])
        sizes = [resident_after_a_fifth(fifth) for fifth in range(5)]
    print("resident MiB:", sizes)
    assert max(sizes) < sizes[0] + 4
