"""What the built programs are made of, as binutils reads it."""

import platform
import re
from pathlib import Path

import pytest
from daemon import TENSORD
from deployment import succeed

pytestmark = pytest.mark.unsanitized

BUILD = Path(TENSORD).parent
each_program = pytest.mark.parametrize("name", ["tensord", "tensorctl"])


def imports(file):
    return set(re.findall(r" U (\w+)", succeed("nm", "--undefined-only", file)))


@each_program
def test_addresses_are_random_and_tables_read_only(name):
    facts = succeed("readelf", "--wide", "--program-headers", "--dynamic", BUILD / name)
    assert re.search(r"\(FLAGS_1\).* NOW PIE", facts)
    assert "GNU_RELRO" in facts
    assert re.search(r"GNU_STACK.* RW  ", facts)
    assert not re.search(r" RWE |TEXTREL|RPATH|RUNPATH", facts)


@each_program
def test_overruns_are_checked(name):
    assert {"__stack_chk_fail", "__snprintf_chk"} <= imports(BUILD / name)


def test_the_inner_loops_pay_for_no_check():
    objects = sorted(BUILD.glob("kernels/cpu/isa_*.o"))
    assert objects
    assert not [name for file in objects for name in imports(file) if "_chk" in name]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 instructions")
def test_indirect_jumps_are_marked_and_large_frames_probed():
    code = succeed("objdump", "--disassemble", "--no-show-raw-insn", TENSORD)
    assert re.search(r"<main>:\n.*\tendbr64", code)
    assert re.search(r"sub +\$0x1000,%rsp\n.*\torq +\$0x0,\(%rsp\)", code)


def test_the_stripped_daemon_is_small_and_needs_no_gpu_library(tmp_path):
    succeed("strip", "-o", tmp_path / "tensord", TENSORD)
    assert (tmp_path / "tensord").stat().st_size < 5_000_000

    libraries = " ".join(re.findall(r"^\t(\S+)", succeed("ldd", TENSORD), re.M))
    assert "libuv" in libraries
    assert not re.search(r"lib(cu|nv|amd|hip|hsa|roc|stdc)", libraries)
