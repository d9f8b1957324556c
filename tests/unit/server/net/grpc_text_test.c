#include "base/macros.h"
#include "server/net/grpc_text.h"
#include "tests/unit/harness.h"

static const struct {
    const char *text;
    int64_t ns; /* or -1 */
} timeouts[] = {
    {"0n", 0},
    {"12345678n", 12345678},
    {"2u", 2000},
    {"3m", 3000000},
    {"4S", 4000000000},
    {"5M", 300000000000},
    {"1H", 3600000000000},
    {"99999999H", INT64_MAX},
    {"", -1},
    {"1", -1},
    {"S", -1},
    {"1s", -1},
    {"-1S", -1},
    {"1SS", -1},
    {"1.5S", -1},
    {"123456789n", -1},
};

TEST_EACH(a_timeout_is_digits_and_a_unit, COUNT_OF(timeouts))
{
    int64_t ns = -1;
    ck_assert_int_eq(grpc_parse_timeout(timeouts[_i].text, &ns), timeouts[_i].ns >= 0);
    ck_assert_int_eq(ns, timeouts[_i].ns);
}

TEST(a_message_is_percent_encoded)
{
    char out[64];
    grpc_encode_message(out, sizeof out, " 5% \xc3\xa9\r\n~ ");
    ck_assert_str_eq(out, "%205%25 %C3%A9%0D%0A~%20");
}

TEST_EACH(a_message_is_cut_neither_inside_an_escape_nor_after_a_space, 16)
{
    char out[17];
    size_t capacity = (size_t)_i + 1;
    grpc_encode_message(out, capacity, "a b\n c d\n\n\n");

    size_t length = strlen(out);
    const char *escape = strrchr(out, '%');
    ck_assert_uint_lt(length, capacity);
    ck_assert(length == 0 || out[length - 1] != ' ');
    ck_assert(!escape || strlen(escape) >= 3);
}
