#include "models/generation/ports.h"

#include "base/macros.h"
#include "base/utf8.h"
#include "models/generation/fields.h"
#include "models/generation/model.h"
#include "models/generation/output_cursor.h"

/* As with Triton's vLLM back end. */
#define DEFAULT_MAX_TOKENS 16

/* No setting nests deeper than 2. */
#define MAX_SETTINGS_DEPTH 8

enum {
    PORT_TEXT,
    PORT_STREAM,
    PORT_SETTINGS,
    PORT_EXCLUDES_INPUT,
};

const struct port generator_inputs[GENERATOR_INPUT_COUNT] = {
    [PORT_TEXT] = {"text_input", DT_BYTES, {1, {1}}, .optional = false},
    [PORT_STREAM] = {"stream", DT_BOOL, {1, {1}}, .optional = true},
    [PORT_SETTINGS] = {"sampling_parameters", DT_BYTES, {1, {1}}, .optional = true},
    [PORT_EXCLUDES_INPUT] = {"exclude_input_in_output", DT_BOOL, {1, {1}}, .optional = true},
};

const struct port generator_output = {"text_output", DT_BYTES, {1, {-1}}, .optional = false};

struct port_reply {
    struct completion_prompt prompt;
    struct output_cursor cursors[MAX_CHOICES];
    struct text texts[MAX_CHOICES];
};

#define AT(member) .offset = offsetof(struct generation_request, member)

static const struct request_field triton_fields[] = {
    {"stream", field_read_bool, AT(streams)},
    {"exclude_input_in_output", field_read_opposite, AT(echoes)},

    /* The server reads these, or has them from the path. */
    HARMLESS_FIELD("model"),
    HARMLESS_FIELD("priority"),
    HARMLESS_FIELD("timeout"),
    HARMLESS_FIELD("triton_enable_empty_final_response"),

    REFUSED_FIELD("add_special_tokens", "true"),
    REFUSED_FIELD("echo", NULL),
    {0},
};

static enum status check_inputs(const struct tensor *inputs, struct error *err)
{
    for (size_t i = 0; i < GENERATOR_INPUT_COUNT; i++) {
        const struct port *port = &generator_inputs[i];
        const struct tensor *input = &inputs[i];
        if (!tensor_is_present(input))
            continue;

        if (input->dtype != port->dtype || shape_elements(&input->shape) != 1)
            return fail(err, ST_INVALID, "input '%s' must be %s [1], not %s %s", port->name,
                        dtype_name(port->dtype), dtype_name(input->dtype),
                        shape_text(&input->shape).text);

        const struct text *text = port->dtype == DT_BYTES ? input->data : NULL;
        if (text && utf8_valid_length(text->bytes, text->length) < text->length)
            return fail(err, ST_INVALID, "input '%s' is not valid UTF-8", port->name);
    }
    return ST_OK;
}

/* The settings come in three ways, and are gathered into one object. In that, the last one wins. */

static struct json_tree tree_of_bool(bool is_true)
{
    return (struct json_tree){.kind = JSON_KIND_BOOL, .is_true = is_true};
}

static bool add_parameter(struct arena *arena, struct json_tree *settings,
                          const struct parameter *parameter)
{
    const char *name = parameter->name;
    if (parameter->kind == PARAMETER_BOOL)
        return json_tree_add(arena, settings, name, tree_of_bool(parameter->boolean));
    if (parameter->kind == PARAMETER_STRING)
        return json_tree_add(arena, settings, name, json_tree_string(text_of(parameter->string)));

    char *digits = ARENA_NEW(arena, char, NUMBER_MAX_BYTES + 1);
    if (!digits)
        return false;
    if (parameter->kind == PARAMETER_INT)
        number_format_signed(digits, parameter->integer);
    else if (parameter->kind == PARAMETER_UINT)
        number_format_unsigned(digits, parameter->natural);
    else
        number_format_double(digits, parameter->real);
    return json_tree_add(arena, settings, name,
                         (struct json_tree){.kind = JSON_KIND_OTHER, .text = text_of(digits)});
}

static enum status parse_settings(struct field_reader *reader, const struct tensor *input,
                                  struct json_tree *out)
{
    *out = (struct json_tree){.kind = JSON_KIND_OBJECT};
    const struct text *json = input->data;
    if (!tensor_is_present(input) || json->length == 0)
        return ST_OK;

    enum status status = field_parse_object(reader, *json, out);
    if (status != ST_OK)
        error_prefix(reader->err, "input '%s'", generator_inputs[PORT_SETTINGS].name);
    return status;
}

static enum status gather_settings(struct field_reader *reader, const struct binding *binding,
                                   struct json_tree *out)
{
    struct json_tree parsed;
    TRY(parse_settings(reader, &binding->inputs[PORT_SETTINGS], &parsed));

    *out = (struct json_tree){.kind = JSON_KIND_OBJECT};
    bool is_whole = true;
    for (size_t i = 0; i < binding->request->parameter_count && is_whole; i++)
        is_whole = add_parameter(reader->arena, out, &binding->request->parameters[i]);
    for (size_t i = 0; i < parsed.count && is_whole; i++)
        is_whole = json_tree_add(reader->arena, out, parsed.children[i].key, parsed.children[i]);
    for (size_t i = 0; i < GENERATOR_INPUT_COUNT && is_whole; i++)
        if (binding->inputs[i].dtype == DT_BOOL)
            is_whole = json_tree_add(reader->arena, out, generator_inputs[i].name,
                                     tree_of_bool(*(const uint8_t *)binding->inputs[i].data));
    return is_whole ? ST_OK : arena_fail(reader->arena, reader->err);
}

enum status ports_read_request(struct binding *binding, struct generation_request *request,
                               struct port_reply **out, struct error *err)
{
    TRY(check_inputs(binding->inputs, err));
    struct port_reply *reply = *out = ARENA_NEW(binding->arena, struct port_reply, 1);
    if (!reply)
        return arena_fail(binding->arena, err);

    const struct text *text = binding->inputs[PORT_TEXT].data;
    reply->prompt.text = text->length > 0 ? *text : text_of("");
    *request = GENERATION_DEFAULTS;
    request->prompts = &reply->prompt;
    request->prompt_count = 1;
    request->max_tokens = DEFAULT_MAX_TOKENS;

    struct field_reader reader = {binding->arena, err, MAX_SETTINGS_DEPTH, .takes_strings = true};
    struct json_tree settings;
    TRY(gather_settings(&reader, binding, &settings));
    TRY(fields_read_request(&reader, &settings, request, triton_fields, request));

    /* An encoder-decoder's reply is no continuation of its prompt. */
    if (!json_tree_member(&settings, generator_inputs[PORT_EXCLUDES_INPUT].name))
        request->echoes = !request->streams && binding->cursor.model->generator->source_tokens == 0;
    return ST_OK;
}

enum status ports_write_reply(struct port_reply *reply, struct binding *binding, struct error *err)
{
    const struct generation *generation = binding->generation;
    for (size_t i = 0; i < generation->choice_count; i++) {
        reply->texts[i] = output_cursor_take(&reply->cursors[i], &generation->choices[i],
                                             SEGMENTS_OF(SEGMENT_CONTENT), binding->arena);
        if (!reply->texts[i].bytes)
            return arena_fail(binding->arena, err);
    }

    struct shape shape = {1, {(int64_t)generation->choice_count}};
    *binding->results[0] = tensor_dense(reply->texts, DT_BYTES, &shape);
    return ST_OK;
}
