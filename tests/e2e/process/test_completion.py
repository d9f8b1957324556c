"""The completion scripts, in the shells that they are for."""

import os
import pty
import re
import shlex
import shutil
import subprocess

import client
import pytest
from daemon import PATIENCE_S, run

SHELLS = {
    "bash": ("bash --norc --noprofile -i", "source {script}"),
    "zsh": ("zsh -f -i", "fpath=(.. $fpath); autoload compinit; compinit -u -D"),
}
CASES = {
    "tensord --memory-b": "--memory-budget",
    "tensord ch": "check",
    "tensord --precision in": "int8",
    "tensord --log-format=j": "--log-format=json",
    "tensord --config a.": "a.conf",
    "tensord --model-repository a": "a-folder/",
    "tensord check --tol": "--tolerance",
    "tensorctl rer": "rerank",
    "tensorctl embed --res": "--resume",
    "tensorctl embed --input-format j": "jsonl",
    "tensorctl embed a.": "a.conf",
}


@pytest.fixture
def folder(tmp_path, shell):
    """One to work in. Its parent has the scripts, as _tensord and _tensorctl."""
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    (tmp_path / "_tensord").write_text(run("--completion", shell).stdout)
    (tmp_path / "_tensorctl").write_text(client.run("--completion", shell)[0])
    (tmp_path / "work/a-folder").mkdir(parents=True)
    (tmp_path / "work/a.conf").touch()
    return tmp_path / "work"


@pytest.mark.parametrize("shell", SHELLS)
def test_the_tab_key_completes(folder, shell):
    command, setup = SHELLS[shell]
    lines = [setup.format(script="../_tensord; source ../_tensorctl")]
    lines += [f'{name}() {{ echo "${{@: -1}}" >>../typed; }}' for name in ("tensord", "tensorctl")]
    lines += [f"{case}\t" for case in CASES]

    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    env = {"PATH": os.environ["PATH"], "HOME": str(folder.parent), "TERM": "xterm"}
    with (
        open(ours, "r+b", 0) as keyboard,
        subprocess.Popen(
            ["setsid", "-wc", *command.split()], cwd=folder, env=env, **streams
        ) as process,
    ):
        os.close(theirs)
        keyboard.write("\n".join([*lines, "exit\n"]).encode())
        with pytest.raises(OSError, match="Input/output error"):
            keyboard.readall()
        process.wait(PATIENCE_S)

    # zsh takes a folder's slash back, and has a flag's "=" ready.
    typed = [word.rstrip("/=") for word in (folder.parent / "typed").read_text().split()]
    assert typed == [word.rstrip("/") for word in CASES.values()]


@pytest.mark.parametrize("shell", ["fish"])
def test_fish_offers_the_same(folder):
    script = (
        "source ../_tensord; source ../_tensorctl; function tensord; end; function tensorctl; end"
    )
    script += "".join(f"; complete -C {shlex.quote(case)}" for case in CASES)
    offers = subprocess.check_output(
        ["fish", "--no-config", "-c", script], cwd=folder, text=True, timeout=PATIENCE_S
    )
    assert [line.split("\t")[0] for line in offers.splitlines()] == list(CASES.values())


def test_the_help_is_in_groups():
    text = run("--help").stdout
    groups = re.findall(r"^(\w.*):\n  --", text, re.M)
    assert groups[:4] == ["Serving", "Models", "Computing", "Logging"]
    assert re.findall(r"^\.SS (.*)", run("--manual").stdout, re.M) == groups
