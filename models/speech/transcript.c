/* transcript.c: turns the tokens of each window into segments, and in the end those into the
 * model's outputs. */
#include <ctype.h>
#include <zlib.h>

#include "base/macros.h"
#include "base/utf8.h"
#include "models/speech/transcriber.h"

#define REPLACEMENT "\uFFFD"

/* Text */

struct text transcript_trim(struct text text)
{
    while (text.length > 0 && isspace((unsigned char)text.bytes[text.length - 1]))
        text.length--;
    for (; text.length > 0 && isspace((unsigned char)*text.bytes); text.length--)
        text.bytes++;
    return text;
}

/* Of a character that lacks its end, or of a stray byte. */
static size_t broken_width(const char *at, const char *end)
{
    size_t width = 1;
    while (!utf8_is_continuation(*at) && at + width < end && utf8_is_continuation(at[width]))
        width++;
    return width;
}

/* A token may hold part of a character. `bytes` is NULL if the arena fails, here and below. */
static struct text make_valid(struct text text, struct arena *arena)
{
    if (utf8_valid_length(text.bytes, text.length) == text.length)
        return text;

    char *valid = arena_alloc(arena, text.length * strlen(REPLACEMENT)), *to = valid;
    for (const char *at = text.bytes, *end = at + text.length; valid && at < end;) {
        size_t length = utf8_valid_length(at, (size_t)(end - at));
        to = length > 0 ? mempcpy(to, at, length) : mempcpy(to, REPLACEMENT, strlen(REPLACEMENT));
        at += length > 0 ? length : broken_width(at, end);
    }
    return (struct text){valid, (size_t)(to - valid)};
}

static struct text bytes_of(const struct speech_model *model, int32_t token)
{
    struct text bytes = detokenizer_bytes(model->generator->generator->detokenizer, token);
    return token < model->settings.end_token && bytes.length > 0 ? bytes : text_of("");
}

static struct text spell(const struct speech_model *model, const int32_t *tokens, size_t count,
                         struct arena *arena)
{
    size_t length = 0;
    for (size_t i = 0; i < count; i++)
        length += bytes_of(model, tokens[i]).length;

    char *text = arena_alloc(arena, length), *end = text;
    if (!text)
        return (struct text){0};
    for (size_t i = 0; i < count; i++) {
        struct text piece = bytes_of(model, tokens[i]);
        end = mempcpy(end, piece.bytes, piece.length);
    }
    return make_valid((struct text){text, length}, arena);
}

/* A model that is stuck repeats itself, and such text shrinks far more than speech does. */
static enum status measure_compression(const struct transcription *state,
                                       struct pass_outcome outcome, float *ratio, struct error *err)
{
    struct arena scratch = arena_child(state->arena);
    struct text text = spell(state->model, outcome.tokens, outcome.token_count, &scratch);
    uLongf packed_bytes = compressBound(text.length);
    Bytef *packed = text.bytes ? arena_alloc(&scratch, packed_bytes) : NULL;

    enum status status = packed ? ST_OK : arena_fail(&scratch, err);
    text = transcript_trim(text);
    if (packed && compress(packed, &packed_bytes, (const Bytef *)text.bytes, text.length) != Z_OK)
        status = fail_no_memory(err);
    *ratio = (float)text.length / (float)packed_bytes;
    arena_fini(&scratch);
    return status;
}

/* Segments */

static bool is_timestamp(const struct transcription *state, int32_t token)
{
    return token >= state->model->settings.first_timestamp;
}

/* From the window's start. Any other token counts as that start. */
static size_t frame_of(const struct transcription *state, int32_t timestamp)
{
    return (size_t)MAX(timestamp - state->model->settings.first_timestamp, 0) *
           FRAMES_PER_TIMESTAMP;
}

/* The model may place a timestamp in the padding after the recording. */
static double seconds_at(const struct transcription *state, size_t frame)
{
    return fmin((double)(state->first_frame + frame) * MEL_HOP_SAMPLES / MEL_SAMPLE_RATE,
                state->transcript.seconds);
}

struct token_span {
    const int32_t *tokens;
    size_t count, start_frame, end_frame;
};

/* `segment` has what is known of the window. */
static enum status add_segment(struct transcription *state, struct transcript_segment segment,
                               struct token_span span, struct error *err)
{
    struct transcript *transcript = &state->transcript;
    struct transcript_segment *segments = arena_grow(state->arena, (void *)transcript->segments,
                                                     transcript->segment_count, sizeof *segments);
    int32_t *tokens = ARENA_NEW(state->arena, int32_t, span.count);
    segment.text = spell(state->model, span.tokens, span.count, state->arena);
    if (!segments || !tokens || !segment.text.bytes)
        return arena_fail(state->arena, err);

    segment.tokens = memcpy(tokens, span.tokens, span.count * sizeof *tokens);
    segment.token_count = span.count;
    segment.start_seconds = seconds_at(state, span.start_frame);
    segment.end_seconds = seconds_at(state, MAX(span.end_frame, span.start_frame));
    segments[transcript->segment_count++] = segment;
    transcript->segments = segments;
    return ST_OK;
}

/* The first place from `at` on that lies between two timestamps, or else the end. */
static size_t find_break(const struct transcription *state, struct pass_outcome outcome, size_t at)
{
    while (at < outcome.token_count && !(is_timestamp(state, outcome.tokens[at - 1]) &&
                                         is_timestamp(state, outcome.tokens[at])))
        at++;
    return at;
}

/* Tokens with no break are one segment, from the window's start to their last timestamp. */
static struct token_span whole_window(const struct transcription *state,
                                      struct pass_outcome outcome, size_t frames)
{
    struct token_span span = {outcome.tokens, outcome.token_count, .end_frame = frames};
    for (size_t i = 0; i < span.count; i++)
        if (frame_of(state, span.tokens[i]) > 0)
            span.end_frame = frame_of(state, span.tokens[i]);
    return span;
}

enum status transcript_add_window(struct transcription *state, struct pass_outcome outcome,
                                  size_t frames, size_t *covered_frames, struct error *err)
{
    const int32_t *tokens = outcome.tokens;
    size_t count = outcome.token_count;
    *covered_frames = frames;
    if (count == 0)
        return ST_OK;

    struct transcript_segment segment = {.first_frame = state->first_frame,
                                         .mean_logprob = mean_logprob(outcome),
                                         .no_speech_probability = state->no_speech_probability};
    TRY(measure_compression(state, outcome, &segment.compression_ratio, err));
    if (find_break(state, outcome, 1) == count)
        return add_segment(state, segment, whole_window(state, outcome, frames), err);

    /* A last segment that is closed says that no speech follows it in the window. One that is open
     * runs on past the window's end, so it is left to the next. */
    bool is_closed =
        is_timestamp(state, tokens[count - 1]) && !is_timestamp(state, tokens[count - 2]);
    for (size_t begin = 0, end; begin < count; begin = end) {
        end = find_break(state, outcome, begin + 1);
        struct token_span span = {tokens + begin, end - begin, frame_of(state, tokens[begin]),
                                  frame_of(state, tokens[end - 1])};
        if (end == count && !is_closed)
            break;

        TRY(add_segment(state, segment, span, err));
        if (!is_closed && span.end_frame > 0)
            *covered_frames = MIN(span.end_frame, frames);
    }
    return ST_OK;
}

/* Outputs */

const struct transcript *speech_transcript(const struct binding *binding)
{
    return &((const struct transcription *)binding->state)->transcript;
}

static struct text join_segments(const struct transcript *transcript, struct arena *arena)
{
    size_t length = 0;
    for (size_t i = 0; i < transcript->segment_count; i++)
        length += transcript->segments[i].text.length;

    char *text = arena_alloc(arena, length), *end = text;
    for (size_t i = 0; text && i < transcript->segment_count; i++)
        end = mempcpy(end, transcript->segments[i].text.bytes, transcript->segments[i].text.length);
    return (struct text){text, length};
}

static void set_result(struct binding *binding, enum speech_output output, void *data, size_t count)
{
    const struct port *port = &binding->cursor.model->outputs[output];
    struct shape shape = port->shape;
    shape.dims[0] = (int64_t)count;
    if (binding->results[output])
        *binding->results[output] = tensor_dense(data, port->dtype, &shape);
}

enum status speech_end(struct binding *binding, struct error *err)
{
    struct transcript *transcript = &((struct transcription *)binding->state)->transcript;
    size_t count = transcript->segment_count;
    transcript->text = join_segments(transcript, binding->arena);
    struct text *texts = ARENA_NEW(binding->arena, struct text, count + 2);
    float *times = ARENA_NEW(binding->arena, float, 2 * count);
    if (!transcript->text.bytes || !texts || !times)
        return arena_fail(binding->arena, err);

    for (size_t i = 0; i < count; i++) {
        texts[i] = transcript_trim(transcript->segments[i].text);
        times[2 * i] = (float)transcript->segments[i].start_seconds;
        times[2 * i + 1] = (float)transcript->segments[i].end_seconds;
    }
    texts[count] = transcript_trim(transcript->text);
    texts[count + 1] = text_of(transcript->language ? transcript->language->code : "");

    set_result(binding, SPEECH_SEGMENT_TEXTS, texts, count);
    set_result(binding, SPEECH_SEGMENT_TIMES, times, count);
    set_result(binding, SPEECH_TEXT, &texts[count], 1);
    set_result(binding, SPEECH_LANGUAGE, &texts[count + 1], 1);
    return ST_OK;
}
