"""LiteLLM, lm-eval and guidellm, unchanged, against the daemon."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import scripted
from scripted import GREETING, WEATHER

HARNESSES = Path(__file__).parents[3] / ".venv-harnesses"

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(not HARNESSES.exists(), reason="scripts/test --full installs the clients"),
]

OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "DO_NOT_TRACK": "1",
    "NO_PROXY": "*",
}

# Python loads it into each process, in case a program has a call home that no variable stops.
ONLY_LOOPBACK = """
import sys

def check(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in ("127.0.0.1", b"127.0.0.1"):
        raise PermissionError(f"this test may not reach {host}")

sys.addaudithook(check)
"""

LITELLM = """
import json, sys, litellm

model, base, tool = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
options = {"model": model, "api_base": base, "api_key": "unused", "max_tokens": 50}
turns = [{"role": "user", "content": "Hi"}]
tools = [{"type": "function", "function": tool}]

chunks = list(litellm.completion(messages=turns, stream=True, **options))
greeting = litellm.stream_chunk_builder(chunks).choices[0].message.content
message = litellm.completion(messages=turns, tools=tools, **options).choices[0].message
call = message.tool_calls[0]
turns += [message, {"role": "tool", "tool_call_id": call.id, "content": "sunny"}]
last = litellm.completion(messages=turns, tools=tools, **options).choices[0].message.content
try:
    litellm.completion(messages=[{"role": "user", "content": "x" * 3000}], **options)
except litellm.ContextWindowExceededError:
    print(json.dumps([greeting, json.loads(call.function.arguments), last]))
"""


@pytest.fixture
def run(tmp_path):
    """Runs one of the environment's programs in `tmp_path`, and gives its output."""
    (tmp_path / "sitecustomize.py").write_text(ONLY_LOOPBACK)
    folders = {"PYTHONPATH": str(tmp_path), "HOME": str(tmp_path)}

    def run(program, *words):
        result = subprocess.run(
            [HARNESSES / "bin" / program, *words],
            cwd=tmp_path,
            env={"PATH": os.environ["PATH"]} | OFFLINE | folders,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


@pytest.mark.parametrize(("provider", "suffix"), [("openai", "/v1"), ("anthropic", "")])
def test_litellm_streams_calls_a_tool_and_knows_a_long_prompt(reciter, run, provider, suffix):
    base = f"http://{reciter.address}{suffix}"
    output = run("python", "-c", LITELLM, f"{provider}/reciter", base, json.dumps(WEATHER))
    assert json.loads(output.splitlines()[-1]) == [GREETING, {"city": "Paris"}, "It is sunny."]


def test_lm_eval_scores_choices_and_generates(reciter, reciter_folder, run, tmp_path):
    rows = [{"cue": "a=", "choices": ["xy", "xyz"], "text": "It is sunny"}]
    rows += [{"cue": "longer%", "choices": ["x", "wxyz"], "text": "café 🙂"}]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    common = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": "rows.jsonl"}}}
    common |= {"test_split": "test", "doc_to_text": "cue", "target_delimiter": ""}
    choose = {"output_type": "multiple_choice", "doc_to_choice": "choices", "doc_to_target": 0}
    recite = {"output_type": "generate_until", "generation_kwargs": {"until": ["."]}}
    recite |= {"doc_to_target": "text", "metric_list": [{"metric": "exact_match"}]}
    for name, task in ("choose", choose), ("recite", recite):
        (tmp_path / f"{name}.yaml").write_text(json.dumps({"task": name} | common | task))

    model = f"model=reciter,base_url=http://{reciter.address}/v1/completions"
    words = ["--model=local-completions", f"--model_args={model},tokenizer={reciter_folder}"]
    words += ["--tasks=choose.yaml,recite.yaml", "--batch_size=4", "--log_samples"]
    run("lm_eval", *words, "--output_path=out")

    (results,) = tmp_path.glob("out/*/results_*.json")
    assert json.loads(results.read_text())["results"]["recite"]["exact_match,none"] == 1

    # No script has a single byte, so each of a choice's has the least log-probability.
    (samples,) = tmp_path.glob("out/*/samples_choose_*.jsonl")
    for line, row in zip(samples.read_text().splitlines(), rows, strict=True):
        scores = [float(score) for score, _ in json.loads(line)["filtered_resps"]]
        assert scores == pytest.approx([-40 * len(choice) for choice in row["choices"]], abs=1e-2)


def test_guidellm_gets_the_tokens_that_it_asks_for(reciter, reciter_folder, run, tmp_path):
    words = ["--backend", f"kind=openai_http,target=http://{reciter.address}"]
    words += ["--tokenizer", f"kind=huggingface_auto,model={reciter_folder}"]
    words += ["--profile", "kind=concurrent,streams=2", "--constraint", "kind=max_requests,count=6"]
    words += ["--data", "kind=synthetic_text,prompt_tokens=64,output_tokens=12"]
    run("guidellm", "run", *words)

    (benchmark,) = json.loads((tmp_path / "benchmarks.json").read_text())["benchmarks"]
    requests = benchmark["requests"]
    assert requests["errored"] == []
    assert [request["output_tokens"] for request in requests["successful"]] == [12] * 6
    assert all(64 <= each["prompt_tokens"] < scripted.CONTEXT for each in requests["successful"])
