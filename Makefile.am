ACLOCAL_AMFLAGS = -I m4
ARFLAGS = cr

AM_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir) $(DEPS_CFLAGS)

# -ffp-contract=off: a product and a sum fuse only where the code says so, or results would depend
# on how the compiler happened to unroll a loop.
AM_CFLAGS = -std=c11 -pthread -ffp-contract=off \
	-Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wvla -Walloca \
	-Wstrict-prototypes -Wmissing-prototypes $(WERROR_CFLAGS) $(hardening_cflags)

hardening_cflags = $(HARDENING_CFLAGS) $(OVERRUN_CFLAGS)
AM_LDFLAGS = $(HARDENING_LDFLAGS)

# The CPU's inner loops keep their tiles in arrays of a fixed size, which no input indexes, and are
# called too often to check a canary or a copy's length each time.
kernels/cpu/isa_%.$(OBJEXT): OVERRUN_CFLAGS = -fno-stack-protector -U_FORTIFY_SOURCE

# Everything but main(), for the daemon, the tests and the benchmarks to link with.
noinst_LIBRARIES = libtensord.a
libtensord_a_SOURCES =
nodist_libtensord_a_SOURCES =
TENSORD_ARCHIVES = libtensord.a
TENSORD_LIBS = $(TENSORD_ARCHIVES) $(DEPS_LIBS) -lm

# Each folder's module.am adds to these.
bin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
pkglib_LTLIBRARIES =
check_LTLIBRARIES =
unit_test_sources =
BUILT_SOURCES =
CLEANFILES =

EXTRA_DIST = CHANGELOG.md LICENSE pyproject.toml requirements-dev.txt \
	tests/frameworks-requirements.txt \
	tests/clients-requirements.txt tests/harnesses-requirements.txt tests/templates-requirements.txt

# Whole folders, so that a new page, script or test needs no line here. EXTRA_DIST would add the
# objects of a build folder that has the same name.
dist_folders = bench clients/examples clients/python deploy docs scripts tests/e2e tests/fixtures
dist-hook:
	chmod -R u+w $(distdir)
	tar -C $(srcdir) --exclude=__pycache__ --exclude='*.o' --exclude='.d*' -cf - $(dist_folders) | \
		tar -C $(distdir) -xf -

include base/module.am
include proto/module.am
include formats/module.am
include kernels/module.am
include kernels/blocks/module.am
include kernels/reference/module.am
include kernels/cpu/module.am
include kernels/strings/module.am
include kernels/cuda/module.am
include kernels/rocm/module.am
include graph/module.am
include graph/ops/module.am
include text/module.am
include text/grammar/module.am
include text/template/module.am
include media/audio/module.am
include media/image/module.am
include models/module.am
include models/checkpoint/module.am
include models/checkpoint/images/module.am
include models/generation/module.am
include models/generation/reply/module.am
include models/image/module.am
include models/onnx/module.am
include models/plugin/module.am
include models/repository/module.am
include models/speech/module.am
include models/token_tasks/module.am
include scheduler/module.am
include server/module.am
include server/api/audio/module.am
include server/api/generation/module.am
include server/api/openapi/module.am
include server/api/tasks/module.am
include server/check/module.am
include server/console/module.am
include server/net/tls/module.am
include server/telemetry/module.am
include clients/module.am
include systemd/module.am
include tests/emulator/module.am
include tests/module.am
include tests/fuzz/module.am
include bench/module.am
