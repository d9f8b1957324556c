#include "server/api/audio/transcripts.h"

#include <inttypes.h>
#include <math.h>

#include "formats/json/writer.h"

#define JSON_TYPE "application/json"
#define PLAIN_TYPE "text/plain; charset=utf-8"

static void write_usage(struct json_writer *json, const struct transcript *transcript)
{
    json_begin_object(json, "usage");
    json_write_string(json, "type", "duration");
    json_write_unsigned(json, "seconds", (uint64_t)ceil(transcript->seconds));
    json_end_object(json);
}

static void write_json(struct buffer *out, const struct transcript *transcript, bool is_translation)
{
    struct json_writer json = {.buffer = out};
    json_begin_object(&json, NULL);
    json_write_text(&json, "text", transcript_trim(transcript->text));
    if (!is_translation)
        write_usage(&json, transcript);
    json_end_object(&json);
}

static void write_segment(struct json_writer *json, const struct transcript *transcript, size_t id)
{
    const struct transcript_segment *segment = &transcript->segments[id];
    json_begin_object(json, NULL);
    json_write_unsigned(json, "id", id);
    json_write_unsigned(json, "seek", segment->first_frame);
    json_write_rounded(json, "start", segment->start_seconds);
    json_write_rounded(json, "end", segment->end_seconds);
    json_write_text(json, "text", segment->text);
    json_write_elements(json, "tokens", segment->tokens, DT_I32, (int64_t)segment->token_count);
    json_write_float(json, "temperature", (float)transcript->temperature);
    json_write_float(json, "avg_logprob", segment->mean_logprob);
    json_write_float(json, "compression_ratio", segment->compression_ratio);
    json_write_float(json, "no_speech_prob", segment->no_speech_probability);
    json_end_object(json);
}

static void write_verbose_json(struct buffer *out, const struct transcript *transcript,
                               bool is_translation)
{
    const char *spoken = transcript->language ? transcript->language->name : "";
    struct json_writer json = {.buffer = out};
    json_begin_object(&json, NULL);
    json_write_string(&json, "task", is_translation ? "translate" : "transcribe");
    json_write_string(&json, "language", is_translation ? "english" : spoken);
    json_write_rounded(&json, "duration", transcript->seconds);
    json_write_text(&json, "text", transcript_trim(transcript->text));

    json_begin_array(&json, "segments");
    for (size_t id = 0; id < transcript->segment_count; id++)
        write_segment(&json, transcript, id);
    json_end_array(&json);

    if (!is_translation)
        write_usage(&json, transcript);
    json_end_object(&json);
}

static void write_text(struct buffer *out, const struct transcript *transcript, bool is_translation)
{
    (void)is_translation;
    struct text text = transcript_trim(transcript->text);
    buffer_append(out, text.bytes, text.length);
    buffer_append_text(out, "\n");
}

/* Subtitles. A cue is a line with its times, a line of text, and an empty one. */

static void write_time(struct buffer *out, double seconds, char point)
{
    int64_t ms = llround(seconds * 1000);
    buffer_printf(out, "%02" PRId64 ":%02" PRId64 ":%02" PRId64 "%c%03" PRId64, ms / 3600000,
                  ms / 60000 % 60, ms / 1000 % 60, point, ms % 1000);
}

/* What the model wrote must not end the cue, or pass for markup or for another cue's times.
 * SubRip has no escapes. */
static void write_cue_text(struct buffer *out, struct text text, bool is_vtt)
{
    for (const char *at = text.bytes; at < text.bytes + text.length; at++) {
        bool ends_arrow = *at == '>' && at > text.bytes && at[-1] == '-';
        if ((unsigned char)*at < ' ')
            buffer_append_text(out, " ");
        else if (is_vtt && strchr("&<>", *at))
            buffer_append_text(out, *at == '&' ? "&amp;" : *at == '<' ? "&lt;" : "&gt;");
        else if (ends_arrow)
            buffer_append_text(out, " >");
        else
            buffer_append(out, at, 1);
    }
}

static void write_cues(struct buffer *out, const struct transcript *transcript, bool is_vtt)
{
    size_t number = 0;
    for (size_t i = 0; i < transcript->segment_count; i++) {
        const struct transcript_segment *segment = &transcript->segments[i];
        struct text text = transcript_trim(segment->text);
        if (text.length == 0)
            continue;

        if (!is_vtt)
            buffer_printf(out, "%zu\n", ++number);
        write_time(out, segment->start_seconds, is_vtt ? '.' : ',');
        buffer_append_text(out, " --> ");
        write_time(out, segment->end_seconds, is_vtt ? '.' : ',');
        buffer_append_text(out, "\n");
        write_cue_text(out, text, is_vtt);
        buffer_append_text(out, "\n\n");
    }
}

static void write_srt(struct buffer *out, const struct transcript *transcript, bool is_translation)
{
    (void)is_translation;
    write_cues(out, transcript, false);
}

static void write_vtt(struct buffer *out, const struct transcript *transcript, bool is_translation)
{
    (void)is_translation;
    buffer_append_text(out, "WEBVTT\n\n");
    write_cues(out, transcript, true);
}

const struct transcript_format transcript_formats[] = {
    {"json", JSON_TYPE, false, write_json},
    {"text", PLAIN_TYPE, false, write_text},
    {"verbose_json", JSON_TYPE, true, write_verbose_json},
    {"srt", PLAIN_TYPE, true, write_srt},
    {"vtt", "text/vtt; charset=utf-8", true, write_vtt},
    {0},
};
