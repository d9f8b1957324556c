/* Gives each fuzz target its seeds, its past findings, and the same mutations of them every time.
 *
 * An input that fails is left as "input" in a folder /tmp/tensord-fuzz-XXXXXX. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/log.h"
#include "base/macros.h"
#include "tests/fuzz/target.h"
#include "tests/unit/harness.h"

/* A large file gets fewer. */
#define MUTATIONS 200
#define MUTATED_BYTES (400 * KIB)

#define MAX_EDITS 3
#define MAX_SPAN_BYTES 16

/* One edit, which may add up to MAX_SPAN_BYTES. Returns the new length. */
static size_t edit(char *bytes, size_t length, uint64_t *state)
{
    static const char edges[] = "\0\1\x7f\x80\xff-09\"\\[{";
    size_t at = random_next(state) % length;
    size_t span = 1 + random_next(state) % MIN(length - at, MAX_SPAN_BYTES);

    switch (random_next(state) % 5) {
    case 0:
        bytes[at] = (char)(bytes[at] ^ 1 << random_next(state) % 8);
        return length;
    case 1:
        bytes[at] = edges[random_next(state) % (sizeof edges - 1)];
        return length;
    case 2:
        memmove(bytes + random_next(state) % (length - span + 1), bytes + at, span);
        return length;
    case 3:
        memmove(bytes + at + span, bytes + at, length - at);
        return length + span;
    default:
        memmove(bytes + at, bytes + at + span, length - at - span);
        return length - span;
    }
}

/* In a block of its own size, so that a sanitizer sees a read past the end. */
static bool run(const struct fuzz_target *target, const char *bytes, size_t length)
{
    char *copy = malloc(MAX(length, 1));
    REQUIRE(copy);
    struct text input = {memcpy(copy, bytes, length), length};
    scratch_write("input", input);
    bool is_valid = target->run(input);
    free(copy);
    return is_valid;
}

static void run_mutations(const struct fuzz_target *target, struct text original)
{
    char *bytes = malloc(original.length + (size_t)MAX_EDITS * MAX_SPAN_BYTES);
    REQUIRE(bytes);
    for (uint64_t i = 0; i < MUTATIONS && i * original.length < MUTATED_BYTES; i++) {
        uint64_t state = i;
        size_t length = original.length;
        memcpy(bytes, original.bytes, length);
        for (uint64_t edits = 0; edits <= i % MAX_EDITS && length > 0; edits++)
            length = edit(bytes, length, &state);
        run(target, bytes, length);
    }
    free(bytes);
}

static bool replay_file(const struct fuzz_target *target, const char *path)
{
    struct error err;
    struct file file;
    ASSERT_OK(file_open(&file, path, &err));
    size_t length = file.size_bytes;
    char *bytes = malloc(length + 1);
    REQUIRE(bytes);
    ASSERT_OK(file_read(&file, 0, bytes, length, &err));
    file_close(&file);

    bool is_valid = run(target, bytes, length);
    run_mutations(target, (struct text){bytes, length});
    free(bytes);
    return is_valid;
}

static glob_t list_inputs(const char *kind, const struct fuzz_target *target)
{
    char pattern[64];
    snprintf(pattern, sizeof pattern, "tests/fuzz/%s/%s/*", kind, target->name);

    glob_t found = {0};
    struct path path = source_path(pattern);
    int result = glob(path.text, 0, NULL, &found);
    ck_assert(result == 0 || result == GLOB_NOMATCH);
    log_set_level(LOG_LEVEL_ERROR);
    return found;
}

/* A seed that is refused would lead the fuzzer nowhere. */
TEST_EACH(seeds_are_accepted_and_no_input_does_harm, FUZZ_TARGET_COUNT)
{
    glob_t seeds = list_inputs("seeds", &fuzz_targets[_i]);
    ck_assert_uint_gt(seeds.gl_pathc, 0);
    for (size_t i = 0; i < seeds.gl_pathc; i++)
        ck_assert_msg(replay_file(&fuzz_targets[_i], seeds.gl_pathv[i]), "%s is refused",
                      seeds.gl_pathv[i]);
    globfree(&seeds);

    glob_t findings = list_inputs("findings", &fuzz_targets[_i]);
    for (size_t i = 0; i < findings.gl_pathc; i++)
        replay_file(&fuzz_targets[_i], findings.gl_pathv[i]);
    globfree(&findings);
}
