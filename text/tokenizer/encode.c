/* encode.c: reads as much of each text as the limit needs, and lays the tokens out.
 *
 * A text is read a stretch at a time, from the end that truncation keeps. The stretches end at
 * cuts (cut.h), so the tokens are those of the whole text. A stretch that is too long to read
 * at once, for want of a cut, is read in a coroutine, which pauses wherever the stages are. */
#include <assert.h>
#include <string.h>

#include "base/coroutine.h"
#include "base/macros.h"
#include "text/tokenizer/pipeline.h"

#define MAX_TEXT_BYTES GIB

/* Long enough that looking for the cut costs little, and short enough that a stretch with its
 * origins stays in the first-level cache through all the stages. */
#define STRETCH_BYTES 512

/* How far one search for a cut goes before it skips ahead. */
#define SEARCH_BYTES 64

/* Up to this, a stretch takes a few milliseconds, and is not worth a thread. */
#define LONG_STRETCH_BYTES (128 * KIB)

/* About how many loops a byte goes through: see scratch_spend(). */
#define STEPS_PER_BYTE 8

struct text_reader {
    struct text text;
    struct literals literals;
    size_t max_tokens; /* the text counts as ending there; 0 is no limit */
    bool is_cut;       /* by max_tokens */
    size_t read_bytes;
    size_t token_count;     /* in what was read */
    struct token_list kept; /* the first of those in the order of reading, up to the limit */
};

struct encoder {
    struct encode_request request;
    struct pipeline pipeline;
    struct text_reader readers[2];
    const struct token_layout *layout;
    size_t special_count;
    size_t limit;                  /* of the tokens of both texts together */
    struct coroutine long_stretch; /* while the scratch points to it */
};

static bool is_finished(const struct text_reader *reader)
{
    return reader->is_cut || reader->read_bytes == reader->text.length;
}

/* The skips grow, so that a text with no cuts is not searched all through. */
static size_t next_stretch_bytes(const struct pipeline *pipeline, const struct text_reader *reader)
{
    bool backwards = pipeline->request->side == TRUNCATE_LEFT;
    size_t unread = reader->text.length - reader->read_bytes;

    for (size_t length = STRETCH_BYTES; length + SEARCH_BYTES < unread; length += length / 8) {
        for (size_t end = length + SEARCH_BYTES; length < end; length++) {
            size_t position = backwards ? unread - length : reader->read_bytes + length;
            if (pipeline_may_cut(pipeline, reader->text, position))
                return length;
        }
    }
    return unread;
}

static void reverse_from(struct token_list *list, size_t first)
{
    struct token *tokens = list->tokens.items;
    for (size_t end = list->count; first + 1 < end; first++, end--) {
        struct token moved = tokens[first];
        tokens[first] = tokens[end - 1];
        tokens[end - 1] = moved;
    }
}

static enum status read_stretch(struct pipeline *pipeline, struct text_reader *reader,
                                size_t length, size_t limit)
{
    bool backwards = pipeline->request->side == TRUNCATE_LEFT;
    size_t begin =
        backwards ? reader->text.length - reader->read_bytes - length : reader->read_bytes;

    size_t first = reader->kept.count;
    TRY(pipeline_run(pipeline, reader->text, reader->literals, begin, begin + length,
                     &reader->kept));
    if (backwards)
        reverse_from(&reader->kept, first);

    reader->read_bytes += length;
    reader->token_count += reader->kept.count - first;
    if (reader->max_tokens > 0 && reader->token_count > reader->max_tokens) {
        reader->token_count = reader->max_tokens;
        reader->is_cut = true;
    }
    reader->kept.count = MIN(reader->token_count, limit);
    return ST_OK;
}

/* The text to read more of, or NULL if the tokens to keep are known. */
static struct text_reader *next_reader(struct text_reader readers[2], size_t limit)
{
    for (struct text_reader *reader = readers; reader < readers + 2; reader++)
        if (!is_finished(reader) && reader->token_count <= limit)
            return reader;

    /* Of two texts that are both too long, the one with more tokens keeps an odd one. To know
     * which, the shorter must be read to its end. */
    struct text_reader *behind = &readers[readers[0].token_count > readers[1].token_count];
    bool has_odd_token = limit % 2 == 1 && behind->token_count > limit / 2;
    return has_odd_token && !is_finished(behind) ? behind : NULL;
}

static bool is_remembered(const struct encode_request *request)
{
    const struct encode_memo *memo = request->memo;
    return memo && memo->kept && memo->text.bytes == request->first.bytes &&
           memo->text.length == request->first.length;
}

static enum status recall(struct pipeline *pipeline, struct text_reader *reader)
{
    const struct encode_memo *memo = pipeline->request->memo;
    TRY(scratch_reserve(&pipeline->scratch, &reader->kept.tokens, memo->kept_count + 1,
                        sizeof *memo->kept));
    assert(reader->kept.tokens.items);
    memcpy(reader->kept.tokens.items, memo->kept, memo->kept_count * sizeof *memo->kept);

    reader->read_bytes = memo->read_bytes;
    reader->token_count = memo->token_count;
    reader->kept.count = memo->kept_count;
    return ST_OK;
}

static enum status remember(struct pipeline *pipeline, const struct text_reader *reader)
{
    struct encode_memo *memo = pipeline->request->memo;
    if (!memo->kept &&
        !(memo->kept = ARENA_NEW(memo->arena, struct token, pipeline->request->max_tokens)))
        return arena_fail(memo->arena, pipeline->scratch.err);

    if (reader->kept.count > 0)
        memcpy(memo->kept, reader->kept.tokens.items, reader->kept.count * sizeof *memo->kept);
    memo->text = reader->text;
    memo->read_bytes = reader->read_bytes;
    memo->token_count = reader->token_count;
    memo->kept_count = reader->kept.count;
    return ST_OK;
}

/* Keeps `limit` tokens of both texts together, by the library's longest_first. */
static void keep_tokens(struct text_reader readers[2], size_t limit, enum truncation_side side)
{
    bool first_is_longer = readers[0].token_count > readers[1].token_count;
    struct token_list *shorter = &readers[first_is_longer].kept;
    struct token_list *longer = &readers[!first_is_longer].kept;
    shorter->count = MIN(shorter->count, limit / 2);
    longer->count = MIN(longer->count, limit - shorter->count);

    if (side == TRUNCATE_LEFT) {
        reverse_from(shorter, 0);
        reverse_from(longer, 0);
    }
}

/* Counts in characters of the text, as the library's Python interface does. */
static struct text_range trim(struct text text, struct text_range range, const struct token *token,
                              bool spares_space)
{
    if (!spares_space || token->leading_spaces != 1) {
        struct text up_to_end = {text.bytes, range.end};
        range.begin = (uint32_t)text_advance(up_to_end, range.begin, token->leading_spaces);
    }

    size_t end = range.end;
    for (size_t i = 0; i < token->trailing_spaces; i++) {
        if (end == 0)
            return range;
        utf8_previous(text.bytes, &end);
    }
    return (struct text_range){range.begin, MAX((uint32_t)end, range.begin)};
}

static void write_text(const struct post_processor *processor, const struct text_reader *reader,
                       int32_t type_id, struct encoding *encoding)
{
    const struct token *tokens = reader->kept.tokens.items;
    for (size_t i = 0; i < reader->kept.count; i++, encoding->count++) {
        encoding->ids[encoding->count] = tokens[i].id;
        encoding->type_ids[encoding->count] = type_id;
        if (!encoding->offsets)
            continue;

        struct text_range range = tokens[i].origin;
        for (size_t step = 0; step < processor->trim_count; step++) {
            bool is_first = i == 0 || range.begin == 0;
            range = trim(reader->text, range, &tokens[i],
                         is_first && processor->trim_spares_prefix[step]);
        }
        encoding->offsets[encoding->count] = range;
        encoding->starts_word[encoding->count] = !tokens[i].continues_word;
    }
}

static enum status allocate(struct encoding *encoding, size_t count, bool want_offsets,
                            struct arena *arena, struct error *err)
{
    *encoding = (struct encoding){0};
    if ((encoding->ids = ARENA_NEW(arena, int32_t, count)) &&
        (encoding->type_ids = ARENA_NEW(arena, int32_t, count)) &&
        (encoding->special = ARENA_NEW(arena, bool, count)) &&
        (!want_offsets || ((encoding->offsets = ARENA_NEW(arena, struct text_range, count)) &&
                           (encoding->starts_word = ARENA_NEW(arena, bool, count)))))
        return ST_OK;
    return arena_fail(arena, err);
}

enum status encoder_finish(struct encoder *encoder, struct arena *arena, struct encoding *encoding,
                           struct error *err)
{
    const struct encode_request *request = &encoder->request;
    const struct post_processor *processor = &encoder->pipeline.tokenizer->post_processor;
    const struct token_layout *layout = encoder->layout;
    struct text_reader *readers = encoder->readers;

    encoder->pipeline.scratch.err = err;
    if (request->memo)
        TRY(remember(&encoder->pipeline, &readers[0]));
    keep_tokens(readers, encoder->limit, request->side);

    size_t kept_count = readers[0].kept.count + readers[1].kept.count;
    TRY(allocate(encoding, kept_count + encoder->special_count, request->want_offsets, arena, err));
    encoding->truncated =
        readers[1].is_cut || readers[0].token_count + readers[1].token_count > kept_count;

    for (const struct token_slot *slot = layout->slots; slot < layout->slots + layout->count;
         slot++) {
        if (slot->kind != SLOT_SPECIAL) {
            encoding->texts[slot->kind].begin = encoding->count;
            write_text(processor, &readers[slot->kind], slot->type_id, encoding);
            encoding->texts[slot->kind].end = encoding->count;
        } else if (request->add_special_tokens) {
            encoding->ids[encoding->count] = slot->id;
            encoding->type_ids[encoding->count] = slot->type_id;
            encoding->special[encoding->count++] = true;
        }
    }
    return ST_OK;
}

static enum status check_text(struct text text, const char *name, struct error *err)
{
    if (text.length > MAX_TEXT_BYTES)
        return fail(err, ST_TOO_LARGE, "%s has %zu bytes; the most is %zu", name, text.length,
                    MAX_TEXT_BYTES);

    size_t valid = utf8_valid_length(text.bytes, text.length);
    if (valid < text.length)
        return fail(err, ST_INVALID, "%s is not valid UTF-8 at byte offset %zu (0x%02X)", name,
                    valid, (uint8_t)text.bytes[valid]);
    return ST_OK;
}

/* If this succeeds, end with encoder_fini(). */
static enum status encoder_init(struct encoder *encoder, const struct tokenizer *tokenizer,
                                const struct encode_request *request, struct arena *arena,
                                struct error *err)
{
    if (!is_remembered(request))
        TRY(check_text(request->first, "the text", err));
    TRY(check_text(request->second, "the second text", err));

    const struct post_processor *processor = &tokenizer->post_processor;
    encoder->layout = request->second.bytes ? &processor->pair : &processor->single;
    encoder->special_count = request->add_special_tokens ? encoder->layout->special_count : 0;
    size_t max_tokens = request->max_tokens > 0 ? request->max_tokens : SIZE_MAX;
    if (max_tokens < encoder->special_count)
        return fail(err, ST_INVALID,
                    "a limit of %zu tokens leaves no room for the %zu special tokens", max_tokens,
                    encoder->special_count);

    encoder->request = *request;
    encoder->limit = max_tokens - encoder->special_count;
    encoder->readers[0] = (struct text_reader){
        .text = request->first, .literals = {request->literals, request->literal_count}};
    encoder->readers[1] =
        (struct text_reader){.text = request->second, .max_tokens = request->max_second_tokens};
    pipeline_init(&encoder->pipeline, tokenizer, &encoder->request, arena, err);

    enum status status =
        is_remembered(request) ? recall(&encoder->pipeline, encoder->readers) : ST_OK;
    if (status != ST_OK)
        encoder_fini(encoder);
    return status;
}

enum status encoder_create(const struct tokenizer *tokenizer, const struct encode_request *request,
                           struct arena *arena, struct encoder **out, struct error *err)
{
    struct encoder *encoder = arena_alloc(arena, sizeof *encoder);
    if (!encoder)
        return arena_fail(arena, err);

    TRY(encoder_init(encoder, tokenizer, request, arena, err));
    *out = encoder;
    return ST_OK;
}

static enum status read_long_stretch(struct coroutine *coroutine)
{
    struct encoder *encoder = CONTAINER_OF(coroutine, struct encoder, long_stretch);
    struct text_reader *reader = next_reader(encoder->readers, encoder->limit);
    size_t length = next_stretch_bytes(&encoder->pipeline, reader);
    return read_stretch(&encoder->pipeline, reader, length, encoder->limit);
}

static void end_long_stretch(struct scratch *scratch)
{
    coroutine_fini(scratch->coroutine);
    scratch->coroutine = NULL;
}

static enum status resume_long_stretch(struct scratch *scratch, size_t size_bytes)
{
    struct coroutine *coroutine = scratch->coroutine;
    scratch->steps_left = (int64_t)MIN(size_bytes, MAX_TEXT_BYTES) * STEPS_PER_BYTE;
    coroutine_resume(coroutine);
    if (coroutine->has_returned)
        end_long_stretch(scratch);
    return coroutine->status;
}

/* Stops early at a long stretch, having made its coroutine. */
static enum status read_stretches(struct encoder *encoder, size_t size_bytes, struct error *err)
{
    struct pipeline *pipeline = &encoder->pipeline;
    struct text_reader *reader;
    for (size_t read_bytes = 0;
         read_bytes < size_bytes && (reader = next_reader(encoder->readers, encoder->limit));) {
        size_t length = next_stretch_bytes(pipeline, reader);
        if (length > MAX(size_bytes, LONG_STRETCH_BYTES)) {
            TRY(coroutine_init(&encoder->long_stretch, read_long_stretch, err));
            pipeline->scratch.coroutine = &encoder->long_stretch;
            return ST_OK;
        }

        TRY(read_stretch(pipeline, reader, length, encoder->limit));
        read_bytes += length;
    }
    return ST_OK;
}

enum status encoder_read(struct encoder *encoder, size_t size_bytes, bool *is_done,
                         struct error *err)
{
    struct scratch *scratch = &encoder->pipeline.scratch;
    scratch->err = err;
    TRY(scratch->coroutine ? resume_long_stretch(scratch, size_bytes)
                           : read_stretches(encoder, size_bytes, err));

    *is_done = !scratch->coroutine && !next_reader(encoder->readers, encoder->limit);
    return ST_OK;
}

void encoder_fini(struct encoder *encoder)
{
    if (encoder->pipeline.scratch.coroutine)
        end_long_stretch(&encoder->pipeline.scratch);
    pipeline_fini(&encoder->pipeline);
}

enum status tokenizer_encode(const struct tokenizer *tokenizer,
                             const struct encode_request *request, struct arena *arena,
                             struct encoding *encoding, struct error *err)
{
    struct encoder encoder;
    TRY(encoder_init(&encoder, tokenizer, request, arena, err));

    bool is_done;
    enum status status = encoder_read(&encoder, SIZE_MAX, &is_done, err);
    if (status == ST_OK)
        status = encoder_finish(&encoder, arena, encoding, err);
    encoder_fini(&encoder);
    return status;
}
