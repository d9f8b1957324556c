/* What the reply parser releases when, and how it fails. tests/e2e/generation has its results. */
#include "tests/unit/faults/fault.h"
#include "tests/unit/harness.h"
#include "tests/unit/models/generation/reply_rig.h"
#include "tests/unit/models/generation/reply_tokenizer.h"

#define TOOLS                                                                                 \
    "\"tools\": [{\"function\": {\"name\": \"f\", \"parameters\": {\"properties\": {\"a\": {" \
    "\"pattern\": \"^[a-z]\", \"maxLength\": 9}, \"b\": {\"items\": {\"enum\": [1, [2]]}}}}}}]"
#define CALL "<tool_call>\n<function=f>\n<parameter=a>\nxy\n</parameter>\n</function>\n</tool_call>"

struct session {
    struct reply_rig rig;
    struct arena arena;
    struct json_tree tree;
    struct rig_request asked;
    struct reply_rules *rules;
    struct reply_parser *parser;
    struct generated_choice choice;
};

static enum status begin(struct session *session, const char *request, struct error *err)
{
    struct arena *arena = &session->arena;
    struct json_reader reader = json_reader_make(request, strlen(request), 64, arena, err);
    TRY(reply_rig_open(&session->rig, reply_tokenizer(), text_of("<tool_call><parameter="), err));
    TRY(json_read_tree(&reader, &session->tree));
    TRY(rig_request_read(&session->asked, &session->tree, arena, err));
    TRY(reply_rules_create(session->rig.syntax, &session->asked.request, session->asked.prompt,
                           arena, &session->rules, err));
    return reply_parser_create(session->rules, &session->choice, &session->parser, err);
}

static void end(struct session *session)
{
    reply_rules_fini(session->rules);
    arena_fini(&session->arena);
    reply_rig_close(&session->rig);
}

static enum status feed(struct session *session, const char *text, struct error *err)
{
    for (const uint64_t *mask; *text; text++) {
        TRY(reply_parser_mask(session->parser, &mask, err));
        TRY(reply_parser_add(session->parser, (uint8_t)*text, err));
    }
    return ST_OK;
}

TEST(only_what_may_still_change_is_held_back)
{
    static const char *const steps[][2] = {
        {"<thin", ""},
        {"g", "<thing"},
        {"\xC3", "<thing"},
        {"\xA9 ST", "<thing\xC3\xA9"},
        {"AR", "<thing\xC3\xA9 STAR"},
        {"\n<tool_call> ", "<thing\xC3\xA9 STAR"},
        {"x", "<thing\xC3\xA9 STAR\n<tool_call> x"},
    };
    struct error err;
    struct session session = {0};
    ASSERT_OK(begin(&session, "{\"stop\": [\"STOP\"], " TOOLS "}", &err));
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
        ASSERT_OK(feed(&session, steps[i][0], &err));
        const struct generated_choice *choice = &session.choice;
        ck_assert(text_equals(choice->segment_count ? choice->segments[0].text : text_of(""),
                              steps[i][1]));
    }
    end(&session);
}

TEST(any_allocation_may_fail)
{
    reply_tokenizer();
    for (size_t number = 1, count = 1; number <= count; number += 1 + number / 64) {
        struct error err;
        struct session session = {0};
        fault_arm((struct injection){FAULT_ALLOCATION, number, .is_lasting = number % 2});
        enum status status = begin(&session, "{\"tool_choice\": \"f\", " TOOLS "}", &err);
        if (status == ST_OK)
            status = feed(&session, CALL, &err);
        bool is_right = status == ST_OK && session.choice.finish == FINISH_TOOL_CALLS &&
                        text_equals(session.choice.segments[0].text, "{\"a\":\"xy\"}");
        end(&session);
        count = fault_disarm() < number ? 0 : SIZE_MAX;

        ck_assert_msg(is_right || (count > 0 && status == ST_UNAVAILABLE), "call %zu", number);
        ck_assert_uint_eq(allocator_live_blocks(), 0);
    }
}
