#include "kernels/strings/re2.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>

#include "base/macros.h"

/* A pass over a text takes at most one step for each byte of it and each byte of the pattern. The
 * free steps, which take under a second, are for the odd long word that is scanned many times. */
#define FREE_STEPS (INT64_C(1) << 24)
#define PASSES 8

/* For about 700 alternatives at once. */
#define WORKSPACE_INTS 4096

/* PCRE2 calls itself for assertions and recursion, which it has beyond RE2. Without this limit the
 * text would decide how much of the stack that takes. */
#define MOST_DEPTH 32

struct re2_set {
    size_t count;
    struct re2 {
        pcre2_code *code;
        size_t source_bytes;
    } at[];
};

struct re2_search {
    pcre2_match_data *match;
    pcre2_match_context *context;
    int64_t steps_left;
    enum status status; /* why a step stopped the search */
    int workspace[WORKSPACE_INTS];
};

static enum status compile(struct text source, bool is_whole, struct re2 *out, struct error *err)
{
    /* A callout before each item counts the steps. A possessive repeat would hide its own, and so
     * would the skip to a caseless first letter, which may scan all the text for each token. */
    uint32_t options = PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_NEVER_BACKSLASH_C |
                       PCRE2_AUTO_CALLOUT | PCRE2_NO_AUTO_POSSESS |
                       (is_whole ? PCRE2_ANCHORED | PCRE2_ENDANCHORED : PCRE2_NO_START_OPTIMIZE);
    int code;
    PCRE2_SIZE offset;
    out->source_bytes = source.length;
    out->code =
        pcre2_compile((PCRE2_SPTR)source.bytes, source.length, options, &code, &offset, NULL);
    if (!out->code && code == PCRE2_ERROR_HEAP_FAILED)
        return fail_no_memory(err);
    if (!out->code) {
        PCRE2_UCHAR message[128];
        pcre2_get_error_message(code, message, sizeof message);
        return fail(err, ST_INVALID, "%s at byte %zu", (const char *)message, offset);
    }

    uint32_t references = 0;
    pcre2_pattern_info(out->code, PCRE2_INFO_BACKREFMAX, &references);
    return references ? fail(err, ST_UNSUPPORTED, "back references are not supported") : ST_OK;
}

enum status re2_compile(const struct tensor *sources, bool is_whole, struct re2_set **out,
                        struct error *err)
{
    size_t count = (size_t)shape_elements(&sources->shape);
    struct re2_set *patterns = calloc(1, sizeof *patterns + count * sizeof *patterns->at);
    if (!patterns)
        return fail_no_memory(err);
    patterns->count = count;

    for (size_t i = 0; i < count; i++) {
        struct text source = ((const struct text *)sources->data)[i];
        enum status status = compile(source, is_whole, &patterns->at[i], err);
        if (status != ST_OK) {
            error_prefix(err, "the pattern '%.*s'", (int)MIN(source.length, 200), source.bytes);
            re2_release(NULL, patterns);
            return status;
        }
    }
    *out = patterns;
    return ST_OK;
}

void re2_release(struct device *device, void *patterns)
{
    (void)device;
    struct re2_set *own = patterns;
    for (size_t i = 0; i < own->count; i++)
        pcre2_code_free(own->at[i].code);
    free(own);
}

static enum status refuse_effort(struct string_work *work)
{
    return fail(&work->err, ST_INVALID, "its pattern takes too many steps on this text");
}

static int count_step(pcre2_callout_block *callout, void *context)
{
    (void)callout;
    struct string_work *work = context;
    struct re2_search *search = work->search;
    search->status = --search->steps_left < 0 ? refuse_effort(work) : work_report(work, 1);
    return search->status == ST_OK ? 0 : PCRE2_ERROR_CALLOUT;
}

static enum status begin_search(struct string_work *work)
{
    struct re2_search *search = work->search = malloc(sizeof *search);
    if (!search)
        return fail_no_memory(&work->err);

    search->match = pcre2_match_data_create(1, NULL);
    search->context = pcre2_match_context_create(NULL);
    search->steps_left = FREE_STEPS;
    if (!search->match || !search->context)
        return fail_no_memory(&work->err);

    pcre2_set_callout(search->context, count_step, work);
    pcre2_set_match_limit(search->context, UINT32_MAX); /* it counts each place that is tried */
    pcre2_set_depth_limit(search->context, MOST_DEPTH);
    return ST_OK;
}

void re2_search_destroy(struct re2_search *search)
{
    if (!search)
        return;
    pcre2_match_data_free(search->match);
    pcre2_match_context_free(search->context);
    free(search);
}

enum status re2_find(struct string_work *work, size_t pattern, struct text text, size_t position,
                     struct text *match)
{
    const struct re2 *own = &((const struct re2_set *)work->launch->state)->at[pattern];
    if (!work->search)
        TRY(begin_search(work));

    struct re2_search *search = work->search;
    if (position == 0)
        search->steps_left = saturating_add(
            search->steps_left,
            saturating_mul((int64_t)text.length + 1, PASSES * (int64_t)(own->source_bytes + 1)));

    const char *bytes = text.length > 0 ? text.bytes : "";
    int result =
        pcre2_dfa_match(own->code, (PCRE2_SPTR)bytes, text.length, position, PCRE2_NO_UTF_CHECK,
                        search->match, search->context, search->workspace, WORKSPACE_INTS);
    *match = (struct text){0};
    switch (MIN(result, 0)) {
    case 0: {
        const PCRE2_SIZE *ends = pcre2_get_ovector_pointer(search->match);
        *match = (struct text){bytes + ends[0], ends[1] - ends[0]};
        return ST_OK;
    }
    case PCRE2_ERROR_NOMATCH:
        return ST_OK;
    case PCRE2_ERROR_CALLOUT:
        return search->status;
    case PCRE2_ERROR_NOMEMORY:
        return fail_no_memory(&work->err);
    case PCRE2_ERROR_DFA_UITEM:
    case PCRE2_ERROR_DFA_UCOND:
        return fail(&work->err, ST_UNSUPPORTED, "its pattern has syntax that RE2 lacks");
    default:
        return refuse_effort(work);
    }
}
