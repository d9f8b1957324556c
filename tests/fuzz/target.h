/* target.h: the fuzz targets. Each gives arbitrary bytes to one parser, and uses what comes out.
 *
 * A target aborts if a promise is broken, and leaves memory errors and leaks to the sanitizers.
 * libFuzzer drives them (fuzzer.c), and so do the unit tests (tests/unit/faults/replay_test.c). */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "base/status.h"
#include "base/text.h"

/* Each has a folder of its name under seeds/, and one under findings/ if it has had any. */
#define FUZZ_TARGETS(X) \
    X(json)             \
    X(protobuf)         \
    X(grpc)             \
    X(http)             \
    X(generation)       \
    X(text)             \
    X(image)            \
    X(form)             \
    X(sound)            \
    X(pbtxt)            \
    X(onnx)             \
    X(safetensors)      \
    X(gguf)             \
    X(tokenizer)        \
    X(encode)           \
    X(template)         \
    X(schema)           \
    X(reply)            \
    X(checkpoint)       \
    X(decoder)          \
    X(telemetry)        \
    X(options)

/* Returns whether the parser accepted the input. */
typedef bool fuzz_fn(struct text input);

#define FUZZ_DECLARE(name) fuzz_fn fuzz_##name;
FUZZ_TARGETS(FUZZ_DECLARE)

struct fuzz_target {
    const char *name;
    fuzz_fn *run;
};

#define FUZZ_NUMBER(name) FUZZ_TARGET_##name,
enum {
    FUZZ_TARGETS(FUZZ_NUMBER) FUZZ_TARGET_COUNT
};
extern const struct fuzz_target fuzz_targets[FUZZ_TARGET_COUNT];

/* For the targets */

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_abort(__FILE__, __LINE__, #condition))
_Noreturn void fuzz_abort(const char *file, int line, const char *condition);

/* Whether the status is ST_OK. Any other must blame the input, in words. */
bool is_accepted(enum status status, const struct error *err);

/* Reads every byte, so that the sanitizer checks the range. */
void touch(const void *bytes, size_t size_bytes);
void touch_string(const char *string);

/* Removes the first byte. It is 0 if there is none. */
unsigned take_byte(struct text *input);

/* Removes all up to the first NUL, and that too. */
struct text take_part(struct text *input);

/* With one thread. It lasts as long as the process. */
const struct device_set *the_cpu(void);

struct path {
    char text[PATH_MAX];
};

/* A path that is given from the root of the sources. */
struct path source_path(const char *relative);

/* This process's own folder, which goes when it exits normally. */
const char *scratch_folder(void);
struct path scratch_path(const char *name);
struct path scratch_write(const char *name, struct text content);
