/* rerank.c: `tensorctl rerank` prints documents best first, as SCORE, NUMBER and TEXT with tabs
 * between. The number is the document's line in its file, or its place among the arguments. */
#include "base/utf8.h"
#include "clients/tensorctl/call.h"
#include "clients/tensorctl/commands.h"
#include "clients/tensorctl/texts.h"

struct rerank {
    struct server_call call;
    struct texts file;
    json_t *documents, *numbers; /* arrays of one length */
    json_t *reply;
};

/* Takes the document. */
static enum status add(struct rerank *rerank, json_t *document, uint64_t number, struct error *err)
{
    if (json_array_append_new(rerank->documents, document) != 0 ||
        json_array_append_new(rerank->numbers, json_integer((json_int_t)number)) != 0)
        return fail_no_memory(err);
    return ST_OK;
}

static enum status add_file(struct rerank *rerank, const struct arguments *arguments,
                            struct error *err)
{
    TRY(texts_open(&rerank->file, arguments->values[FLAG_DOCUMENTS], arguments, BLANK_SKIP, err));
    for (;;) {
        json_t *document;
        TRY(texts_next(&rerank->file, &document, err));
        if (!document)
            return ST_OK;
        TRY(add(rerank, document, rerank->file.lines.number, err));
    }
}

static enum status add_operands(struct rerank *rerank, const struct arguments *arguments,
                                struct error *err)
{
    for (int i = 1; i < arguments->operand_count; i++) {
        json_t *document = json_string(arguments->operands[i]);
        if (!document)
            return fail(err, ST_INVALID, "document %d is not UTF-8", i);
        TRY(add(rerank, document, (uint64_t)i, err));
    }
    return ST_OK;
}

static enum status ask(struct rerank *rerank, const struct arguments *arguments, struct error *err)
{
    TRY(call_init(&rerank->call, arguments, "/v1/rerank", err));

    const char *query = arguments->operands[0];
    if (utf8_valid_length(query, strlen(query)) < strlen(query))
        return fail(err, ST_INVALID, "the query is not UTF-8");

    struct json_writer json = call_begin_json(&rerank->call);
    json_write_string(&json, "query", query);
    json_begin_array(&json, "documents");
    for (size_t i = 0; i < json_array_size(rerank->documents); i++) {
        const json_t *text = json_array_get(rerank->documents, i);
        json_write_text(&json, NULL,
                        (struct text){json_string_value(text), json_string_length(text)});
    }
    json_end_array(&json);
    if (arguments->numbers[FLAG_TOP] > 0)
        json_write_signed(&json, "top_n", arguments->numbers[FLAG_TOP]);
    TRY(call_end_json(&rerank->call, &json, err));

    http_perform(&rerank->call.http);
    return call_read_json(&rerank->call, &rerank->reply, err);
}

/* Controls become spaces, so that a document keeps to its line and its column. */
static void print_document(const json_t *document)
{
    const char *text = json_string_value(document);
    for (size_t i = 0; i < json_string_length(document); i++)
        putchar((unsigned char)text[i] < ' ' ? ' ' : text[i]);
    putchar('\n');
}

static enum status print_results(const struct rerank *rerank, struct error *err)
{
    const json_t *results = json_object_get(rerank->reply, "results");
    if (json_array_size(results) == 0)
        return fail(err, ST_INVALID, "the reply has no results");

    for (size_t i = 0; i < json_array_size(results); i++) {
        json_int_t index;
        double score;
        if (json_unpack(json_array_get(results, i), "{s:I, s:F}", "index", &index,
                        "relevance_score", &score) != 0 ||
            (uint64_t)index >= json_array_size(rerank->documents))
            return fail(err, ST_INVALID, "result %zu of the reply has no valid index and score", i);

        printf("%.6f\t%" JSON_INTEGER_FORMAT "\t", score,
               json_integer_value(json_array_get(rerank->numbers, (size_t)index)));
        print_document(json_array_get(rerank->documents, (size_t)index));
    }
    return ST_OK;
}

static enum status run(struct rerank *rerank, const struct arguments *arguments, struct error *err)
{
    bool has_file = arguments->values[FLAG_DOCUMENTS];
    if (has_file == (arguments->operand_count > 1))
        return fail(err, ST_INVALID, "give either documents after the query, or --documents FILE");

    TRY(has_file ? add_file(rerank, arguments, err) : add_operands(rerank, arguments, err));
    TRY(ask(rerank, arguments, err));
    call_warn_truncated(call_truncated_count(&rerank->call), json_array_size(rerank->documents));

    if (!arguments->values[FLAG_JSON])
        return print_results(rerank, err);
    call_print_reply(&rerank->call);
    return ST_OK;
}

enum status command_rerank(const struct arguments *arguments, struct error *err)
{
    struct rerank rerank = {.documents = json_array(), .numbers = json_array()};
    enum status status = run(&rerank, arguments, err);

    call_fini(&rerank.call);
    texts_close(&rerank.file);
    json_decref(rerank.documents);
    json_decref(rerank.numbers);
    json_decref(rerank.reply);
    return status;
}
