"""Lines of a config file that other INI dialects read in other ways."""

import pytest
from daemon import failed_start, run

LONG = "/".join(["folder" * 20] * 8)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (f"api-key-file = {LONG}", LONG),
        (f"# {'x' * 5000} = 1\n; {'x' * 5000}\napi-key-file = k", "k"),
        (f"api-key-file{' ' * 500}= k{' ' * 500}# c", "k"),
        ("api-key-file = a ;b", "a ;b"),
        ("api-key-file = ;a", ";a"),
        ("api-key-file = a#b # c", "a#b"),
        ("api-key-file = 'a #b' # c", "a #b"),
        ("api-key-file = a:b=[c]", "a:b=[c]"),
        ("threads = 1\n    api-key-file = k\n\tlog-level = info", "k"),
        ("\ufeffapi-key-file = k\r\nthreads = 1\r\n", "k"),
        ("# c\rapi-key-file = k\rthreads = 1", "k"),
    ],
    ids=lambda text: ascii(text[:24]),
)
def test_a_value_arrives_whole(tmp_path, monkeypatch, text, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "conf").write_text(text, newline="")
    assert "cannot open" in failed_start("--config=conf", "--check-config")

    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("k" * 32)
    result = run("--config=conf", "--check-config")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("access-log", "1: expected NAME = VALUE, found 'access-log'"),
        ("listen: 127.0.0.1:0", "1: expected NAME = VALUE, found 'listen: 127.0.0.1:0'"),
        ("threads: a = 1", "1: unknown option 'threads: a'"),
        ("model = a\n  b", "2: expected NAME = VALUE, found 'b'"),
        ("threads = 1\n[later]", "2: expected NAME = VALUE, found '[later]'"),
        ("\nfirst\nthreads = two", "2: expected NAME = VALUE, found 'first'"),
        ("threads = two\nsecond", "1: threads: expected a whole number"),
        (f"#{'x' * 5000}\nthreads = 1 ; c", "2: threads: expected a whole number, found '1 ; c'"),
        (f"threads{' ' * 500}x = 1", "1: unknown option 'threads "),
        ("= 1", "1: unknown option ''"),
    ],
    ids=lambda text: ascii(text[:24]),
)
def test_the_first_wrong_line_is_named(tmp_path, text, message):
    (tmp_path / "conf").write_text(text)
    assert f"conf:{message}" in failed_start("--config", tmp_path / "conf", "--check-config")
