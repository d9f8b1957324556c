/* speech.c: speech recognition, in the form of transformers' pipeline. */
#include "models/speech/model.h"
#include "server/api/tasks/call.h"
#include "server/api/tasks/routes.h"

struct speech_options {
    bool wants_chunks;
    const char *language, *task;
    double temperature; /* NAN if it is not given */
};

#define AT(member) .offset = offsetof(struct speech_options, member)

static enum status read_timestamps(struct field_reader *reader, const struct json_tree *value,
                                   void *place)
{
    if (json_tree_is(value, "word"))
        return fail(reader->err, ST_UNSUPPORTED,
                    "timestamps for each word are not supported; true gives those of segments");
    return field_read_bool(reader, value, place);
}

/* The pipeline takes these in an object of their own, which has two names. */
static enum status read_generation(struct field_reader *reader, const struct json_tree *value,
                                   void *options)
{
    static const struct request_field fields[] = {
        {"language", field_read_string, AT(language)},
        {"task", field_read_string, AT(task)},
        {"temperature", field_read_real, AT(temperature)},
        REFUSED_FIELD("num_beams", "1"),
        {0},
    };
    TRY(task_refuse_unlisted(reader, value, fields, NULL));
    return field_read_table(reader, value, fields, options);
}

static void add_string(struct task_call *call, const char *name, const char *string)
{
    if (string)
        task_add_parameter(call, (struct parameter){name, PARAMETER_STRING, .string = string});
}

static enum status prepare(struct task_call *call, struct error *err)
{
    (void)err;
    const struct speech_options *options = call->options;
    add_string(call, "language", options->language);
    add_string(call, "task", options->task);
    if (!isnan(options->temperature))
        task_add_parameter(call, (struct parameter){"temperature", PARAMETER_DOUBLE,
                                                    .real = options->temperature});
    if (options->wants_chunks)
        task_add_parameter(
            call, (struct parameter){"return_timestamps", PARAMETER_BOOL, .boolean = true});
    return ST_OK;
}

static void write_chunk(struct json_writer *json, const struct transcript_segment *segment)
{
    json_begin_object(json, NULL);
    json_write_text(json, "text", segment->text);
    json_begin_array(json, "timestamp");
    json_write_rounded(json, NULL, segment->start_seconds);
    json_write_rounded(json, NULL, segment->end_seconds);
    json_end_array(json);
    json_end_object(json);
}

static enum status encode(struct task_call *call, struct json_writer *json, struct error *err)
{
    (void)err;
    const struct speech_options *options = call->options;
    const struct transcript *transcript = speech_transcript(&call->inference.binding);
    json_begin_object(json, NULL);
    json_write_text(json, "text", transcript->text);

    if (options->wants_chunks) {
        json_begin_array(json, "chunks");
        for (size_t i = 0; i < transcript->segment_count; i++)
            write_chunk(json, &transcript->segments[i]);
        json_end_array(json);
    }
    json_end_object(json);
    return ST_OK;
}

void serve_speech_recognition(const struct api_call *call)
{
    static const struct speech_options defaults = {.temperature = NAN};
    static const char *const passed[] = {"language", "task", "prompt", "temperature", "seed", NULL};
    static const struct request_field fields[] = {
        {"return_timestamps", read_timestamps, AT(wants_chunks)},
        {"generation_parameters", .read = read_generation},
        {"generate_kwargs", .read = read_generation},
        {0},
    };
    static const struct task_route route = {
        SPEECH_INPUT,           task_read_file,     passed,           fields,
        TASK_OPTIONS(defaults), .prepare = prepare, .encode = encode,
    };
    task_serve(call, &route);
}
