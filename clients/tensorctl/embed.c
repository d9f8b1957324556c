/* embed.c: `tensorctl embed` streams a file of texts through /v1/embeddings.
 *
 * Batches go round a ring of --concurrency slots. A slot is reused only when its vectors are
 * written, and the oldest is written first. So the rows keep the input's order, and memory is
 * bounded by the ring however the replies overtake each other.
 *
 * Every reply names its model by a fingerprint. A batch is written only if that is the one of all
 * the rows before it, including those of the run that this one resumes. */
#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/macros.h"
#include "clients/tensorctl/call.h"
#include "clients/tensorctl/commands.h"
#include "clients/tensorctl/journal.h"
#include "clients/tensorctl/progress.h"
#include "clients/tensorctl/texts.h"
#include "clients/tensorctl/vectors.h"

#define BATCH_TEXT_BYTES MIB /* a batch of long texts closes early, far below a body's limit */
#define POLL_MS 50           /* how late a retry may be */
#define FINGERPRINT_HEADER "Tensord-Model-Fingerprint"
#define START_OVER "leave out --resume to start over"

struct embed_request {
    struct server_call call;
    enum {
        BATCH_WAITING, /* for `due_ns` */
        BATCH_SENT,
        BATCH_ANSWERED,
    } state;
    uint64_t due_ns;
    long retried;
    size_t count;
    uint64_t texts_hash; /* of its texts and all before them */
    struct row {
        uint64_t line;
        const char *base64; /* in the parsed reply */
    } * rows;
};

struct embed {
    const struct arguments *arguments;
    struct texts texts;
    struct vectors vectors;
    struct journal journal;
    struct progress progress;
    CURLM *multi;

    struct embed_request *ring;
    size_t ring_size;
    uint64_t filled, written; /* batches; those between are in the ring */
    bool is_input_over;
    uint64_t last_line, truncated;

    uint64_t input_hash; /* 0 unless the input is a regular file */
    uint64_t model_hash; /* set by the first reply, or by the run that this one resumes */
    bool is_resumed;
};

static struct embed_request *batch_at(const struct embed *embed, uint64_t number)
{
    assert(embed->ring_size > 0);
    return &embed->ring[number % embed->ring_size];
}

static enum status gather(struct embed *embed, struct embed_request *batch,
                          struct json_writer *json, struct error *err)
{
    size_t most = (size_t)embed->arguments->numbers[FLAG_BATCH], size_bytes = 0;
    for (batch->count = 0; batch->count < most && size_bytes < BATCH_TEXT_BYTES; batch->count++) {
        json_t *text;
        TRY(texts_next(&embed->texts, &text, err));
        embed->is_input_over = !text;
        if (!text)
            break;

        size_bytes += json_string_length(text);
        embed->last_line = embed->texts.lines.number;
        batch->rows[batch->count] = (struct row){.line = embed->last_line};
        json_write_text(json, NULL,
                        (struct text){json_string_value(text), json_string_length(text)});
        json_decref(text);
    }
    return ST_OK;
}

static enum status fill_next(struct embed *embed, struct error *err)
{
    struct embed_request *batch = batch_at(embed, embed->filled);
    struct json_writer json = call_begin_json(&batch->call);
    json_begin_array(&json, "input");
    TRY(gather(embed, batch, &json, err));
    json_end_array(&json);
    if (batch->count == 0)
        return ST_OK;

    long dimensions = embed->arguments->numbers[FLAG_DIMENSIONS];
    json_write_string(&json, "encoding_format", "base64");
    if (dimensions > 0)
        json_write_signed(&json, "dimensions", dimensions);

    batch->texts_hash = embed->texts.hash;
    batch->state = BATCH_WAITING;
    batch->due_ns = 0;
    batch->retried = 0;
    embed->filled++;
    return call_end_json(&batch->call, &json, err);
}

static enum status check_multi(CURLMcode result, struct error *err)
{
    if (result != CURLM_OK)
        return fail(err, ST_INTERNAL, "libcurl: %s", curl_multi_strerror(result));
    return ST_OK;
}

static enum status send_due(struct embed *embed, struct error *err)
{
    for (uint64_t number = embed->written; number < embed->filled; number++) {
        struct embed_request *batch = batch_at(embed, number);
        if (batch->state != BATCH_WAITING || batch->due_ns > clock_now_ns())
            continue;

        http_begin(&batch->call.http);
        TRY(check_multi(curl_multi_add_handle(embed->multi, batch->call.http.curl), err));
        batch->state = BATCH_SENT;
    }
    return ST_OK;
}

static void end_attempt(struct embed *embed, CURL *curl, CURLcode result)
{
    struct embed_request *batch = embed->ring;
    while (batch->call.http.curl != curl)
        batch++;

    struct http *http = &batch->call.http;
    http_end(http, result);
    curl_multi_remove_handle(embed->multi, curl);
    for (size_t i = 0; i < embed->ring_size; i++)
        embed->ring[i].call.http.was_reached |= http->was_reached;

    long delay_ms = http_retry_delay_ms(http, batch->retried++);
    batch->state = delay_ms < 0 ? BATCH_ANSWERED : BATCH_WAITING;
    if (delay_ms >= 0)
        batch->due_ns = clock_now_ns() + (uint64_t)delay_ms * 1000000;
}

/* Moves the requests along, and waits for a short time if none can move. */
static enum status exchange(struct embed *embed, struct error *err)
{
    int count;
    TRY(send_due(embed, err));
    TRY(check_multi(curl_multi_poll(embed->multi, NULL, 0, POLL_MS, NULL), err));
    TRY(check_multi(curl_multi_perform(embed->multi, &count), err));

    for (const CURLMsg *message; (message = curl_multi_info_read(embed->multi, &count));)
        if (message->msg == CURLMSG_DONE)
            end_attempt(embed, message->easy_handle, message->data.result);
    return ST_OK;
}

static enum status add_rows(struct embed *embed, struct embed_request *batch, const json_t *data,
                            struct error *err)
{
    if (json_array_size(data) != batch->count)
        return fail(err, ST_INVALID, "the reply has %zu embeddings for %zu texts",
                    json_array_size(data), batch->count);

    for (size_t i = 0; i < batch->count; i++) {
        json_int_t index;
        const char *base64;
        if (json_unpack(json_array_get(data, i), "{s:I, s:s}", "index", &index, "embedding",
                        &base64) != 0 ||
            (uint64_t)index >= batch->count || batch->rows[index].base64)
            return fail(err, ST_INVALID,
                        "item %zu of the reply lacks an index of its own or base64 values", i);
        batch->rows[index].base64 = base64;
    }

    for (size_t i = 0; i < batch->count; i++)
        TRY(vectors_add(&embed->vectors, batch->rows[i].line, batch->rows[i].base64, err));
    return ST_OK;
}

static enum status check_model(struct embed *embed, const struct embed_request *batch,
                               struct error *err)
{
    const char *fingerprint = http_header(&batch->call.http, FINGERPRINT_HEADER);
    if (!*fingerprint && embed->arguments->values[FLAG_RESUME])
        return fail(err, ST_UNSUPPORTED,
                    "--resume needs the header " FINGERPRINT_HEADER ", which the reply lacks");

    uint64_t hash = *fingerprint ? XXH3_64bits(fingerprint, strlen(fingerprint)) : 0;
    if (embed->written == 0 && !embed->is_resumed)
        embed->model_hash = hash;
    if (hash != embed->model_hash)
        return fail(err, ST_INVALID,
                    "the model has changed: its files or its precision are not those that gave the "
                    "earlier rows. Serve the earlier model again, or " START_OVER);
    return ST_OK;
}

static enum status read_reply(struct embed *embed, struct embed_request *batch, struct error *err)
{
    json_t *reply = NULL;
    enum status status = call_read_json(&batch->call, &reply, err);
    if (status == ST_OK)
        status = check_model(embed, batch, err);
    if (status == ST_OK)
        status = add_rows(embed, batch, json_object_get(reply, "data"), err);
    json_decref(reply);

    if (status != ST_OK && batch->call.http.was_reached)
        error_prefix(err, "%s, lines %" PRIu64 " to %" PRIu64, embed->texts.lines.name,
                     batch->rows[0].line, batch->rows[batch->count - 1].line);
    return status;
}

static enum status write_oldest(struct embed *embed, struct error *err)
{
    struct vectors *vectors = &embed->vectors;
    struct embed_request *batch = batch_at(embed, embed->written);
    vectors->pending.length = 0;
    TRY(read_reply(embed, batch, err));
    embed->truncated += call_truncated_count(&batch->call);

    /* Only now, so that a run that fails at once costs an earlier one none of its rows. */
    if (embed->written++ == 0)
        TRY(journal_rewind(&embed->journal, vectors->header_bytes, err));

    struct journal_entry entry = {
        .model = embed->model_hash,
        .dimensions = (uint64_t)embed->arguments->numbers[FLAG_DIMENSIONS],
        .input = embed->input_hash,
        .rows = vectors->rows,
        .columns = vectors->columns,
        .truncated = embed->truncated,
        .texts = batch->texts_hash,
    };
    return journal_append(&embed->journal, entry, &vectors->pending, err);
}

static enum status stream(struct embed *embed, struct error *err)
{
    while (!embed->is_input_over || embed->written < embed->filled) {
        size_t held = (size_t)(embed->filled - embed->written);
        if (held > 0 && batch_at(embed, embed->written)->state == BATCH_ANSWERED)
            TRY(write_oldest(embed, err));
        else if (held < embed->ring_size && !embed->is_input_over)
            TRY(fill_next(embed, err));
        else
            TRY(exchange(embed, err));
        progress_update(&embed->progress, embed->vectors.rows);
    }
    return ST_OK;
}

static enum status open_texts(struct embed *embed, struct error *err)
{
    const struct arguments *arguments = embed->arguments;
    enum blank_rule rule = embed->vectors.is_npy ? BLANK_REFUSE : BLANK_SKIP;
    if (arguments->values[FLAG_BLANK_LINES])
        rule = arguments_equal(arguments, FLAG_BLANK_LINES, "keep") ? BLANK_KEEP : BLANK_SKIP;
    return texts_open(&embed->texts, arguments->operands[0], arguments, rule, err);
}

/* Reads a regular file through once, so that a bad line shows now and not after an hour's work,
 * and so that progress has a total. */
static enum status survey(struct embed *embed, struct error *err)
{
    const char *path = embed->arguments->operands[0];
    struct stat input, output;
    if (strcmp(path, "-") == 0 || stat(path, &input) != 0 || !S_ISREG(input.st_mode))
        return ST_OK;
    if (stat(embed->vectors.output.path, &output) == 0 && output.st_dev == input.st_dev &&
        output.st_ino == input.st_ino)
        return fail(err, ST_INVALID, "--output would replace the input, %s", path);

    TRY(open_texts(embed, err));
    TRY(texts_skip_to(&embed->texts, UINT64_MAX, err));
    embed->progress.total = embed->texts.count;
    embed->input_hash = embed->texts.hash;
    texts_close(&embed->texts);
    return ST_OK;
}

/* Moves past the texts that an earlier run has written rows for. */
static enum status resume(struct embed *embed, struct error *err)
{
    struct vectors *vectors = &embed->vectors;
    if (vectors->output.is_direct)
        return fail(err, ST_INVALID, "it needs --output, with a regular file");

    struct journal_entry newest;
    TRY(journal_recover(&embed->journal, &newest, err));
    if (newest.rows == 0)
        return ST_OK;
    if (newest.dimensions != (uint64_t)embed->arguments->numbers[FLAG_DIMENSIONS])
        return fail(err, ST_INVALID, "--dimensions is not what it was; " START_OVER);

    const struct journal_entry *kept = &embed->journal.last;
    TRY(texts_skip_to(&embed->texts, kept->rows, err));
    bool are_both_files = newest.input != 0 && embed->input_hash != 0;
    if (embed->texts.hash != kept->texts || (are_both_files && newest.input != embed->input_hash))
        return fail(err, ST_INVALID,
                    "the texts are not what they were: %s has changed, or else --field, "
                    "--input-format or --blank-lines; " START_OVER,
                    embed->texts.lines.name);

    embed->is_resumed = true;
    embed->model_hash = newest.model;
    embed->truncated = kept->truncated;
    embed->progress.done = vectors->rows = kept->rows;
    vectors->columns = kept->columns;
    return ST_OK;
}

static enum status take_over_output(struct embed *embed, struct error *err)
{
    const struct output *output = embed->journal.output = &embed->vectors.output;
    if (!embed->arguments->values[FLAG_RESUME]) {
        if (output_is_resumable(output))
            fprintf(stderr, "tensorctl: starting over; --resume would go on from %s\n",
                    output->partial_path);
        return ST_OK;
    }

    enum status status = resume(embed, err);
    if (status != ST_OK)
        error_prefix(err, "cannot resume");
    else if (embed->is_resumed && !embed->arguments->values[FLAG_QUIET])
        fprintf(stderr, "tensorctl: resuming after %" PRIu64 " texts\n", embed->vectors.rows);
    return status;
}

static enum status make_ring(struct embed *embed, struct error *err)
{
    size_t size = (size_t)embed->arguments->numbers[FLAG_CONCURRENCY];
    embed->multi = curl_multi_init();
    embed->ring = calloc(size, sizeof *embed->ring);
    if (!embed->multi || !embed->ring)
        return fail_no_memory(err);
    embed->ring_size = size;

    for (struct embed_request *batch = embed->ring; batch < embed->ring + size; batch++) {
        TRY(call_init(&batch->call, embed->arguments, "/v1/embeddings", err));
        batch->rows = calloc((size_t)embed->arguments->numbers[FLAG_BATCH], sizeof *batch->rows);
        if (!batch->rows)
            return fail_no_memory(err);
    }
    return ST_OK;
}

static enum status run(struct embed *embed, struct error *err)
{
    struct vectors *vectors = &embed->vectors;
    TRY(vectors_open(vectors, embed->arguments->values[FLAG_OUTPUT], err));
    TRY(survey(embed, err));
    TRY(open_texts(embed, err));
    TRY(take_over_output(embed, err));
    TRY(make_ring(embed, err));

    /* A bar and vectors on one terminal would garble each other. */
    embed->progress.is_quiet =
        embed->arguments->values[FLAG_QUIET] || isatty(vectors->output.descriptor);
    embed->progress.label = embed->texts.lines.name;
    progress_start(&embed->progress);
    TRY(stream(embed, err));
    if (embed->written == 0)
        return fail(err, ST_INVALID, "cannot resume: %s ends sooner than it did; " START_OVER,
                    embed->texts.lines.name);
    TRY(vectors_commit(vectors, err));
    progress_finish(&embed->progress);

    call_warn_truncated(embed->truncated, vectors->rows);
    if (vectors->is_npy && embed->last_line > vectors->rows)
        fprintf(stderr,
                "tensorctl: blank lines have no rows: %" PRIu64 " skipped, from line %" PRIu64
                " on\n",
                embed->last_line - vectors->rows, embed->texts.first_blank);
    return ST_OK;
}

enum status command_embed(const struct arguments *arguments, struct error *err)
{
    struct embed embed = {.arguments = arguments, .progress.unit = "text"};
    enum status status = run(&embed, err);

    if (status != ST_OK && embed.written > 0 && output_is_resumable(&embed.vectors.output))
        error_append(err, " (the rows so far are kept for --resume)");

    progress_clear(&embed.progress);
    for (struct embed_request *batch = embed.ring; batch != embed.ring + embed.ring_size; batch++) {
        if (batch->state == BATCH_SENT)
            curl_multi_remove_handle(embed.multi, batch->call.http.curl);
        call_fini(&batch->call);
        free(batch->rows);
    }
    free(embed.ring);
    curl_multi_cleanup(embed.multi);
    texts_close(&embed.texts);
    vectors_close(&embed.vectors);
    return status;
}
