/* replies.c: arbitrary schemas and tools under random walks, and arbitrary replies. */
#include "base/macros.h"
#include "base/utf8.h"
#include "tests/fuzz/target.h"
#include "tests/unit/models/generation/reply_rig.h"
#include "tests/unit/models/generation/reply_tokenizer.h"

#define MAX_JSON_DEPTH 128
#define WALK_TOKENS 100

static const char *const templates[] = {
    "<think><tool_call>\"arguments\"",
    "<tool_call><parameter=",
    "ipython \"parameters\"",
    "[TOOL_CALLS]",
    "[TOOL_CALLS][ARGS]",
};

/* They last as long as the process, so their caches fill and overflow. */
static const struct reply_rig *choose_rig(size_t number)
{
    static struct reply_rig rigs[COUNT_OF(templates)];
    struct error err;
    number %= COUNT_OF(templates);
    if (!rigs[number].syntax)
        REQUIRE(reply_rig_open(&rigs[number], reply_tokenizer(), text_of(templates[number]),
                               &err) == ST_OK);
    return &rigs[number];
}

static enum status read_json(struct text text, struct arena *arena, struct json_tree *out,
                             struct error *err)
{
    const char *copy = arena_strndup(arena, text.bytes, text.length);
    REQUIRE(copy);
    struct json_reader reader = json_reader_make(copy, text.length, MAX_JSON_DEPTH, arena, err);
    TRY(json_read_tree(&reader, out));
    return json_read_end(&reader);
}

static void check_segments(const struct generated_choice *choice, bool is_json, struct arena *arena)
{
    for (size_t i = 0; i < choice->segment_count; i++) {
        const struct reply_segment *segment = &choice->segments[i];
        struct text text = segment->text;
        REQUIRE(text.length > 0 && utf8_valid_length(text.bytes, text.length) == text.length);

        struct error err;
        struct json_tree tree;
        if (segment->kind == SEGMENT_TOOL_CALL || (is_json && segment->kind == SEGMENT_CONTENT))
            REQUIRE(read_json(text, arena, &tree, &err) == ST_OK);
    }
}

static void walk(const struct reply_rig *rig, const struct generation_request *request,
                 struct reply_rules *rules, uint64_t seed, struct arena *arena)
{
    struct error err = {""};
    struct generated_choice choice = {0};
    struct reply_parser *parser;
    REQUIRE(reply_parser_create(rules, &choice, &parser, &err) == ST_OK);
    for (size_t i = 0; i < WALK_TOKENS && choice.finish == FINISH_NOT_YET; i++) {
        /* This vocabulary can spell anything, so only a limit on work may end a walk. */
        const uint64_t *mask;
        enum status status = reply_parser_mask(parser, &mask, &err);
        if (status == ST_OK)
            status = reply_rig_feed(rig, parser, reply_rig_pick(rig, mask, &seed), &err);
        REQUIRE(status == ST_OK || status == ST_INVALID);
        if (status != ST_OK)
            return;
    }

    bool has_ended = choice.finish == FINISH_END_TOKEN;
    REQUIRE(!has_ended || request->tool_choice != TOOL_CHOICE_REQUIRED);
    check_segments(&choice, has_ended && request->schema, arena);
}

/* The length of the content and reasoning so far, which may only grow. */
static size_t text_bytes(const struct generated_choice *choice)
{
    size_t sum = 0;
    for (size_t i = 0; i < choice->segment_count; i++)
        sum += choice->segments[i].text.length;
    return sum;
}

static void feed(const struct reply_rig *rig, struct reply_rules *rules, struct text reply,
                 struct arena *arena)
{
    struct error err;
    struct generated_choice choice = {0};
    struct reply_parser *parser;
    REQUIRE(reply_parser_create(rules, &choice, &parser, &err) == ST_OK);
    for (size_t before = 0; reply.length > 0 && choice.finish == FINISH_NOT_YET;) {
        unsigned id = take_byte(&reply);
        if (id == 0xFF)
            id = 255 + take_byte(&reply) % (unsigned)(rig->vocabulary - 255);

        const uint64_t *mask;
        if (reply_parser_mask(parser, &mask, &err) != ST_OK ||
            (mask && !(mask[id / 64] >> id % 64 & 1)))
            break;
        if (!is_accepted(reply_rig_feed(rig, parser, (int32_t)id, &err), &err))
            return;
        REQUIRE(text_bytes(&choice) >= before);
        before = text_bytes(&choice);
    }

    if (choice.finish == FINISH_NOT_YET)
        REQUIRE(reply_parser_finish(parser, FINISH_LENGTH, &err) == ST_OK);
    check_segments(&choice, false, arena);
}

/* Walks through the request's masks if `reply.bytes` is NULL. */
static bool run(unsigned number, struct text json, struct text reply)
{
    const struct reply_rig *rig = choose_rig(number);
    struct arena arena = {0};
    struct error err = {""};
    struct json_tree tree;
    struct rig_request asked;
    struct reply_rules *rules = NULL;
    bool is_valid = is_accepted(read_json(json, &arena, &tree, &err), &err) &&
                    is_accepted(rig_request_read(&asked, &tree, &arena, &err), &err) &&
                    is_accepted(reply_rules_create(rig->syntax, &asked.request, asked.prompt,
                                                   &arena, &rules, &err),
                                &err);

    if (is_valid && reply.bytes)
        feed(rig, rules, reply, &arena);
    else if (is_valid)
        walk(rig, &asked.request, rules, json.length + number, &arena);

    reply_rules_fini(rules);
    arena_fini(&arena);
    return is_valid;
}

/* A byte for the style of calls, and then a request as reply_rig.h reads it. */
bool fuzz_schema(struct text input)
{
    unsigned number = take_byte(&input);
    return run(number, input, (struct text){0});
}

/* The same, then a NUL, and the reply's bytes. After 0xff comes a byte that picks another token. */
bool fuzz_reply(struct text input)
{
    unsigned number = take_byte(&input);
    struct text json = take_part(&input);
    return run(number, json, input);
}
