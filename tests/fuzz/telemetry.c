/* telemetry.c: what tracing reads: a request's headers, the variables, and a collector's answer. */
#include "base/utf8.h"
#include "server/telemetry/otlp.h"
#include "tests/fuzz/target.h"

#define MAX_VARIABLES 32

static bool read_headers(struct text parent, struct text state, struct arena *arena)
{
    char *headers = ARENA_NEW(arena, char, parent.length + state.length + 32);
    REQUIRE(headers);
    char *end = mempcpy(stpcpy(headers, "traceparent") + 1, parent.bytes, parent.length);
    memcpy(stpcpy(end + 1, "tracestate") + 1, state.bytes, state.length);

    char kept[TRACE_STATE_BYTES + 1];
    trace_state_read(headers, kept);
    REQUIRE(strlen(kept) <= state.length && utf8_is_printable(kept, strlen(kept)));

    struct trace_context context;
    bool is_valid = trace_context_read(headers, &context);
    REQUIRE(!is_valid || (context.parent_id != 0 && (context.trace_high | context.trace_low) != 0));
    return is_valid;
}

static void check_printable(struct named_texts list)
{
    for (const struct named_text *item = list.items; list.count-- > 0; item++) {
        REQUIRE(*item->name && utf8_is_printable(item->name, strlen(item->name)));
        REQUIRE(utf8_is_printable(item->text, strlen(item->text)));
    }
}

/* Up to an empty part. Nothing is sent. */
static void read_variables(struct text *input, struct arena *arena)
{
    char *variables[MAX_VARIABLES + 1] = {NULL};
    size_t count = 0;
    for (struct text part; count < MAX_VARIABLES && (part = take_part(input)).length > 0;)
        REQUIRE((variables[count++] = arena_strndup(arena, part.bytes, part.length)));

    struct error err;
    struct telemetry_settings settings;
    if (telemetry_settings_read(variables, arena, &settings, &err) != ST_OK ||
        !settings.collector.url)
        return;

    touch_string(settings.collector.url);
    check_printable(settings.collector.headers);
    check_printable(settings.resource);
    REQUIRE(settings.sampling.ratio >= 0 && settings.sampling.ratio <= 1);
    REQUIRE(settings.max_batch_spans > 0 && settings.max_batch_spans <= settings.max_queue_spans);
}

bool fuzz_telemetry(struct text input)
{
    struct arena arena = {0};
    struct text parent = take_part(&input), state = take_part(&input);
    bool is_valid = read_headers(parent, state, &arena);
    read_variables(&input, &arena);
    otlp_count_rejected(input, &arena);
    arena_fini(&arena);
    return is_valid;
}
