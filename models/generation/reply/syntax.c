/* syntax.c: tells a model's markers from the source of its chat template. */
#include "models/generation/reply/syntax.h"

#include <stdlib.h>

#include "base/macros.h"

/* The first row whose signs are all in the template decides. */
static const struct {
    const char *signs[2];
    enum call_style style;
} call_signs[] = {
    {{"<tool_call>", "<arg_key>"}, CALLS_UNKNOWN},
    {{"<tool_call>", PARAMETER_OPEN}, CALLS_TAGGED_TEXT},
    {{"<tool_call>", "\"arguments"}, CALLS_TAGGED_JSON},
    {{"[TOOL_CALLS]", "[ARGS]"}, CALLS_NAMED},
    {{"[TOOL_CALLS]", ""}, CALLS_LISTED},
    {{"\"parameters", "ipython"}, CALLS_BARE_JSON},
    {{"\"parameters", "<|python_tag|>"}, CALLS_BARE_JSON},
};

static const char *const call_markers[][MARKER_COUNT] = {
    [CALLS_TAGGED_JSON] = {[MARKER_CALL_OPEN] = "<tool_call>", "</tool_call>"},
    [CALLS_TAGGED_TEXT] = {[MARKER_CALL_OPEN] = "<tool_call>", "</tool_call>"},
    [CALLS_BARE_JSON] = {[MARKER_CALL_OPEN] = "<|python_tag|>"},
    [CALLS_LISTED] = {[MARKER_CALL_OPEN] = "[TOOL_CALLS]"},
    [CALLS_NAMED] = {[MARKER_CALL_OPEN] = "[TOOL_CALLS]", NULL, "[CALL_ID]", "[ARGS]"},
};

static bool mentions(struct text source, const char *sign)
{
    return memmem(source.bytes, source.length, sign, strlen(sign));
}

static enum call_style find_call_style(struct text source)
{
    for (size_t i = 0; i < COUNT_OF(call_signs); i++)
        if (mentions(source, call_signs[i].signs[0]) && mentions(source, call_signs[i].signs[1]))
            return call_signs[i].style;
    return CALLS_UNKNOWN;
}

static void set_marker(struct reply_syntax *syntax, enum reply_marker_role role,
                       const char *spelling)
{
    static const char marker_bytes[MARKER_COUNT + 1] = "\xF8\xF9\xFA\xFB\xFC\xFD";
    const struct detokenizer *detokenizer = syntax->parts->detokenizer;
    struct reply_marker *marker = &syntax->markers[role];

    int32_t id = detokenizer_find(detokenizer, spelling);
    marker->id = id >= 0 && (size_t)id < syntax->vocabulary.count ? id : -1;
    marker->is_special = marker->id >= 0 && detokenizer_is_special(detokenizer, id);
    marker->spelling = text_of(spelling);
    marker->decoded = marker->is_special ? (struct text){&marker_bytes[role], 1} : marker->spelling;
}

static void read_template(struct reply_syntax *syntax, const struct chat_template *template)
{
    struct text usual = chat_template_source(template, false);
    struct text with_tools = chat_template_source(template, true);

    bool has_brackets = usual.bytes && mentions(usual, "[THINK]");
    syntax->template_reasons = has_brackets || (usual.bytes && mentions(usual, "think>"));
    set_marker(syntax, MARKER_REASONING_OPEN, has_brackets ? "[THINK]" : "<think>");
    set_marker(syntax, MARKER_REASONING_CLOSE, has_brackets ? "[/THINK]" : "</think>");

    syntax->style = with_tools.bytes ? find_call_style(with_tools) : CALLS_UNKNOWN;
    syntax->takes_one_call =
        syntax->style == CALLS_BARE_JSON &&
        (mentions(with_tools, "tool_calls[0]") || mentions(with_tools, "single tool-call"));
    for (enum reply_marker_role role = MARKER_CALL_OPEN; role < MARKER_COUNT; role++)
        if (call_markers[syntax->style][role])
            set_marker(syntax, role, call_markers[syntax->style][role]);
}

enum status reply_syntax_create(const struct decoder_parts *parts, size_t vocabulary,
                                struct reply_syntax **out, struct error *err)
{
    struct reply_syntax *syntax = calloc(1, sizeof *syntax);
    if (!syntax)
        return fail_no_memory(err);

    syntax->parts = parts;
    syntax->vocabulary = (struct grammar_vocabulary){parts->detokenizer, vocabulary, parts->end_ids,
                                                     parts->end_count};
    for (size_t role = 0; role < MARKER_COUNT; role++)
        syntax->markers[role].id = -1;
    if (parts->chat_template)
        read_template(syntax, parts->chat_template);

    enum status status = grammar_store_create(syntax->vocabulary, &syntax->store, err);
    if (status == ST_OK)
        *out = syntax;
    else
        free(syntax);
    return status;
}

void reply_syntax_destroy(struct reply_syntax *syntax)
{
    if (syntax)
        grammar_store_destroy(syntax->store);
    free(syntax);
}
