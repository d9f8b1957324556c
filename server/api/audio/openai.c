/* openai.c: OpenAI's routes for transcriptions and translations, whose body is a form. */
#include "base/log.h"
#include "base/log_once.h"
#include "formats/multipart.h"
#include "models/generation/fields.h"
#include "server/api/audio/routes.h"
#include "server/api/audio/transcripts.h"
#include "server/api/text/choose.h"
#include "server/api/text/routes.h"

/* Far more than any client sends, and longer than any name that we know. */
#define MAX_FORM_PARTS 256
#define MAX_WORD_BYTES ((size_t)40)

#define SEGMENT_NS 5000.0

/* The fields that go to the model as they are, which checks them. */
enum passed_field {
    PASSED_LANGUAGE,
    PASSED_PROMPT,
    PASSED_TEMPERATURE,
    PASSED_SEED,
    PASSED_COUNT,
};

struct audio_call {
    struct inference inference;
    const struct api *api;
    struct exchange *exchange;
    bool is_translation;

    struct text file;
    const char *model_name;
    const struct transcript_format *format;
    const char *passed[PASSED_COUNT];

    struct named_tensor input;
    struct parameter parameters[PASSED_COUNT + 2]; /* and the task, and whether it has timestamps */
    struct buffer reply;
    const char *faulty_key;
};

static struct audio_call *call_of(const struct inference *inference)
{
    return CONTAINER_OF(inference, struct audio_call, inference);
}

/* The form */

static enum status read_file(struct field_reader *reader, const struct json_tree *value,
                             void *place)
{
    if (((struct text *)place)->bytes)
        return fail(reader->err, ST_INVALID,
                    "it is given twice, and a request takes one recording");
    return field_read_text(reader, value, place);
}

static enum status read_format(struct field_reader *reader, const struct json_tree *value,
                               void *place)
{
    for (const struct transcript_format *format = transcript_formats; format->name; format++) {
        if (json_tree_is(value, format->name)) {
            *(const struct transcript_format **)place = format;
            return ST_OK;
        }
    }

    error_set(reader->err, "'%.*s' is not supported; expected one of",
              (int)MIN(value->text.length, MAX_WORD_BYTES), value->text.bytes);
    for (const struct transcript_format *format = transcript_formats; format->name; format++)
        error_append(reader->err, "%s %s", format > transcript_formats ? "," : "", format->name);
    return ST_UNSUPPORTED;
}

static enum status read_granularity(struct field_reader *reader, const struct json_tree *value,
                                    void *place)
{
    (void)place;
    struct word_choice choice = {.words = (const char *const[]){"segment", NULL}};
    return field_read_word(reader, value, &choice);
}

#define AT(member) .offset = offsetof(struct audio_call, member)

static const struct request_field fields[] = {
    [PASSED_LANGUAGE] = {"language", field_read_string, AT(passed[PASSED_LANGUAGE])},
    [PASSED_PROMPT] = {"prompt", field_read_string, AT(passed[PASSED_PROMPT])},
    [PASSED_TEMPERATURE] = {"temperature", field_read_string, AT(passed[PASSED_TEMPERATURE])},
    [PASSED_SEED] = {"seed", field_read_string, AT(passed[PASSED_SEED])},
    {"file", read_file, AT(file)},
    {"model", field_read_string, AT(model_name)},
    {"response_format", read_format, AT(format)},
    {"timestamp_granularities", .read = read_granularity},
    HARMLESS_FIELD("user"),

    REFUSED_FIELD("stream", "false"),
    REFUSED_FIELD("chunking_strategy", "auto"),
    REFUSED_FIELD("include", NULL),
    REFUSED_FIELD("keywords", NULL),
    REFUSED_FIELD("languages", NULL),
    REFUSED_FIELD("known_speaker_names", NULL),
    REFUSED_FIELD("known_speaker_references", NULL),
    {0},
};

/* A list has a part for each element, named as in "include[]". So each part is read by itself, as
 * an object with one member. */
static enum status read_part(struct audio_call *call, struct form_part part, struct error *err)
{
    char key[MAX_WORD_BYTES + 1] = "";
    memcpy(key, part.name.bytes, MIN(part.name.length, MAX_WORD_BYTES));
    *strchrnul(key, '[') = '\0';

    const struct request_field *field = fields;
    while (field->key && strcmp(field->key, key) != 0)
        field++;
    if (!field->key && log_is_first_mention(key))
        log_warning("a request to transcribe has the unknown field '%s', which is ignored", key);

    /* A form has no null, so clients leave a field empty. */
    if (!field->key || (part.content.length == 0 && field->read != read_file))
        return ST_OK;

    /* Python spells its booleans with a capital. */
    struct json_tree member = json_tree_string(part.content);
    if (json_tree_is(&member, "False") && field->is_refused)
        member = json_tree_string(text_of("false"));
    member.key = field->key;

    struct json_tree object = {.kind = JSON_KIND_OBJECT, .children = &member, .count = 1};
    struct field_reader reader = {.arena = call->inference.arena, .err = err};
    enum status status = field_read_table(&reader, &object, fields, call);
    if (status != ST_OK) {
        call->faulty_key = field->key;
        error_prefix(err, "%s", field->key);
    }
    return status;
}

static enum status read_form(struct audio_call *call, struct error *err)
{
    const struct exchange *exchange = call->exchange;
    TRY(api_inflate(call->api, call->exchange, err));

    struct multipart_reader form;
    TRY(multipart_begin(&form, exchange_header(exchange, "Content-Type"),
                        (struct text){exchange->body, exchange->body_bytes}, err));
    for (size_t count = 0; count <= MAX_FORM_PARTS; count++) {
        struct form_part part;
        TRY(multipart_next(&form, &part, err));
        if (!part.name.bytes)
            return ST_OK;
        TRY(read_part(call, part, err));
    }
    return fail(err, ST_INVALID, "the form has over %d parts", MAX_FORM_PARTS);
}

/* The inference */

static void make_request(struct audio_call *call)
{
    struct parameter *end = call->parameters;
    for (size_t i = 0; i < PASSED_COUNT; i++)
        if (call->passed[i])
            *end++ = (struct parameter){fields[i].key, PARAMETER_STRING, .string = call->passed[i]};

    const char *task = call->is_translation ? "translate" : "transcribe";
    *end++ = (struct parameter){"task", PARAMETER_STRING, .string = task};
    if (call->format->has_segments)
        *end++ = (struct parameter){"return_timestamps", PARAMETER_BOOL, .boolean = true};

    call->input = (struct named_tensor){
        SPEECH_INPUT, tensor_dense(&call->file, DT_BYTES, &(struct shape){1, {1}})};
    call->inference.request = (struct request){
        .inputs = &call->input,
        .input_count = 1,
        .parameters = call->parameters,
        .parameter_count = (size_t)(end - call->parameters),
    };
}

static enum status decode(struct inference *inference, struct error *err)
{
    struct audio_call *call = call_of(inference);
    TRY(read_form(call, err));

    call->faulty_key = "file";
    if (!call->file.bytes)
        return fail(err, ST_INVALID, "file: this field is required");

    struct served_model *served;
    call->faulty_key = "model";
    TRY(text_choose_model(call->api, call->exchange, call->model_name, ROLE_TRANSCRIBER, &served,
                          err));

    call->faulty_key = NULL;
    inference->served = served;
    make_request(call);
    return ST_OK;
}

static enum status encode(struct inference *inference, struct error *err)
{
    struct audio_call *call = call_of(inference);
    call->format->write(&call->reply, speech_transcript(&inference->binding), call->is_translation);
    return buffer_status(&call->reply, err);
}

static double encoding_ns(const struct inference *inference)
{
    return (double)speech_transcript(&inference->binding)->segment_count * SEGMENT_NS;
}

static void finish(struct inference *inference, enum status status, const struct error *err)
{
    struct audio_call *call = call_of(inference);
    struct reply reply = {
        CODE_OK, {{"Content-Type", call->format->content_type}}, .body = &call->reply};
    if (status == ST_OK)
        reply_results(call->exchange, reply, inference);
    else if (!api_defer(call->api, call->exchange, status))
        reply_refusal(call->exchange, openai_write_error,
                      (struct refusal){status_http(status), err->text, .key = call->faulty_key});
}

static void serve(const struct api_call *routed, bool is_translation)
{
    static const struct inference_ops ops = {decode, encode, encoding_ns, .finish = finish};
    struct exchange *exchange = routed->exchange;
    struct audio_call *call = api_create_call(exchange, sizeof *call, openai_write_error);
    if (!call)
        return;
    call->api = routed->api;
    call->exchange = exchange;
    call->is_translation = is_translation;
    call->format = transcript_formats;
    call->reply.arena = &exchange->arena;
    call->inference.ops = &ops;
    call->inference.decoding_ns = UNBOUNDED_NS;
    api_start_inference(routed, &call->inference);
}

void serve_openai_transcriptions(const struct api_call *call)
{
    serve(call, false);
}

void serve_openai_translations(const struct api_call *call)
{
    serve(call, true);
}
