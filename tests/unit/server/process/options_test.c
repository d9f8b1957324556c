#include "server/process/options/options.h"
#include "tests/unit/harness.h"

/* Each test has a process of its own. */
static struct options options;
static struct error err;

#define WORDS(...) ((char *[]){__VA_ARGS__, NULL})
#define NONE ((char *[]){NULL})

static enum status parse(char *const *arguments, char *const *environment)
{
    options_fini(&options);
    return options_parse(&options, arguments, environment, &err);
}

TEST(the_defaults_are_the_documented_ones)
{
    ASSERT_OK(parse(NONE, NONE));
    ck_assert_uint_eq(options.listeners.count, 2);
    ck_assert_str_eq(options.listeners.items[0], "127.0.0.1:8000");
    ck_assert_str_eq(options.listeners.items[1], "127.0.0.1:8001");
    ck_assert_uint_eq(options.models.sources.count, 0);
    ck_assert_uint_eq(options.net.max_body_bytes, 64 * MIB);
    ck_assert_uint_eq(options.net.max_header_bytes, 64 * KIB);
    ck_assert_uint_eq(options.max_json_depth, 64);
    ck_assert_uint_eq(options.models.defaults.limits.output_bytes, GIB);
    ck_assert_uint_eq(options.max_workspace_bytes, GIB);
    ck_assert_uint_eq(options.models.defaults.limits.queue_requests, 1024);
    ck_assert_int_eq(options.log_level, LOG_LEVEL_INFO);
}

TEST(a_flag_outranks_its_variable_which_outranks_the_default)
{
    ASSERT_OK(parse(WORDS("--threads=3", "--model", "a=x,y.onnx", "--model=b.onnx"),
                    WORDS("TENSORD_THREADS=5", "TENSORD_MODEL=c.onnx", "TENSORD_LOG_LEVEL=debug",
                          "TENSORD_DEVICE=cuda:0,cuda:1",
                          "TENSORD_MAX_JSON_DEPTH=", "TENSORD_HELP=1", "TENSORD_THREADS_TOO=x")));
    ck_assert_uint_eq(options.threads, 3);
    ck_assert_uint_eq(options.models.sources.count, 2);
    ck_assert_str_eq(options.models.sources.items[0], "a=x,y.onnx");
    ck_assert_int_eq(options.log_level, LOG_LEVEL_DEBUG);
    ck_assert_uint_eq(options.devices.count, 2);
    ck_assert_str_eq(options.devices.items[1], "cuda:1");
    ck_assert_uint_eq(options.max_json_depth, 64);
    ck_assert(!options.wants_help);
}

static const struct {
    char *size, *time;
    size_t bytes, ms;
} amounts[] = {
    {"4096", "2", 4096, 2000},
    {"64MiB", "250ms", 64 * MIB, 250},
    {"1.5GiB", "0.25s", 1536 * MIB, 250},
    {"2 mb", "3m", 2000000, 180000},
    {"8k", "1h", 8 * KIB, 3600000},
};

TEST_EACH(sizes_and_times_take_units, COUNT_OF(amounts))
{
    ASSERT_OK(parse(WORDS("--max-body-bytes", amounts[_i].size, "--idle-timeout", amounts[_i].time),
                    NONE));
    ck_assert_uint_eq(options.net.max_body_bytes, amounts[_i].bytes);
    ck_assert_uint_eq(options.net.idle_timeout_ms, amounts[_i].ms);
}

static const struct {
    char *arguments[3];
    const char *message;
} mistakes[] = {
    {{"--lisen=x"}, "unknown option '--lisen'"},
    {{"-"}, "unknown option '-'"},
    {{"--"}, "unknown option '--'"},
    {{"model.onnx"}, "unexpected argument 'model.onnx'"},
    {{"--model"}, "--model needs a value: [NAME=]SOURCE"},
    {{"--model", "--help"}, "--model needs a value"},
    {{"--help=1"}, "--help takes no value"},
    {{"--threads", "-1"}, "--threads: expected a whole number, found '-1'"},
    {{"--threads", "1.5"}, "'1.5' does not come to a whole number from 0 to 1024"},
    {{"--max-queue-requests", "0"}, "from 1 to"},
    {{"--max-body-bytes", "64XB"}, "expected a size such as 4096 or 64MiB, found '64XB'"},
    {{"--max-body-bytes", "99999999999999GiB"}, "does not come to a whole number"},
    {{"--idle-timeout="}, "expected a time"},
    {{"--log-level", "loud"}, "expected error, warning, info or debug, found 'loud'"},
};

TEST_EACH(a_mistake_names_its_flag, COUNT_OF(mistakes))
{
    ASSERT_FAILS(parse(mistakes[_i].arguments, NONE), ST_INVALID, mistakes[_i].message);
}

TEST(a_mistake_in_a_variable_names_it)
{
    ASSERT_FAILS(parse(NONE, WORDS("TENSORD_MAX_BODY_BYTES=big")), ST_INVALID,
                 "TENSORD_MAX_BODY_BYTES: expected a size");
}

TEST(a_setting_that_needs_no_value_still_has_a_variable)
{
    ASSERT_OK(parse(NONE, NONE));
    ck_assert(!options.allows_token_ids);
    ASSERT_OK(parse(WORDS("--allow-token-ids", "--threads=1"), NONE));
    ck_assert(options.allows_token_ids);
    ASSERT_OK(parse(NONE, WORDS("TENSORD_ALLOW_TOKEN_IDS=True")));
    ck_assert(options.allows_token_ids);
    ASSERT_OK(parse(WORDS("--allow-token-ids=false"), WORDS("TENSORD_ALLOW_TOKEN_IDS=1")));
    ck_assert(!options.allows_token_ids);
    ASSERT_FAILS(parse(NONE, WORDS("TENSORD_ALLOW_TOKEN_IDS=maybe")), ST_INVALID, "true or false");
}

TEST(one_of_tritons_ports_implies_the_others)
{
    ASSERT_OK(parse(WORDS("--http-port=8080", "--allow-grpc", "false"), NONE));
    ck_assert(options.listeners.count == 1 && options.implied_listeners.count == 1);
    ck_assert_str_eq(options.listeners.items[0], "0.0.0.0:8080");
    ck_assert_str_eq(options.implied_listeners.items[0], "0.0.0.0:8002");
    ck_assert_uint_eq(options.admin_listeners.count, 0);
}
