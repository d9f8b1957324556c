#include <zlib.h>

#include "base/macros.h"
#include "formats/inflate.h"
#include "tests/unit/harness.h"

/* Each test has a process of its own. */
static struct arena arena;
static struct error err;
static struct text out;

static const size_t sizes[] = {1, 32 * KIB - 1, 32 * KIB, 32 * KIB + 1, MIB};

TEST_EACH(a_body_may_inflate_to_its_limit_and_not_past_it, COUNT_OF(sizes))
{
    size_t size = sizes[_i];
    uint64_t state = 1;
    Bytef *plain = arena_alloc(&arena, size);
    for (size_t i = 0; i < size; i++)
        plain[i] = random_next(&state) % 4;

    uLongf length = compressBound(size);
    char *packed = arena_calloc(&arena, length + 1, 1);
    ck_assert_int_eq(compress((Bytef *)packed, &length, plain, size), Z_OK);

    struct arena result = {0};
    struct text whole = {packed, length};
    ASSERT_FAILS(inflate_body("deflate", whole, size - 1, &result, &out, &err), ST_TOO_LARGE,
                 "--max-body-bytes");
    ASSERT_FAILS(inflate_body("gzip", whole, size, &result, &out, &err), ST_INVALID,
                 "malformed gzip");
    ASSERT_FAILS(
        inflate_body("deflate", (struct text){packed, length - 1}, size, &result, &out, &err),
        ST_INVALID, "cut short");
    ASSERT_FAILS(
        inflate_body("deflate", (struct text){packed, length + 1}, size, &result, &out, &err),
        ST_INVALID, "other bytes follow");
    ck_assert_uint_eq(result.held_bytes, 0);

    ASSERT_OK(inflate_body("deflate", whole, size, &arena, &out, &err));
    ck_assert_uint_eq(out.length, size);
    ck_assert_mem_eq(out.bytes, plain, size);
}
