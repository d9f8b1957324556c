/* grammars.c: spells out a call in each style, as the models' own templates write it. */
#include "models/generation/reply/grammars.h"

#include "base/buffer.h"
#include "formats/json/writer.h"

/* Models begin with a space or a blank line, above all after reasoning. */
#define MAX_LEADING_SPACES 2

static const struct {
    const char *before_name, *after_name, *after_arguments;
    const char *between; /* two calls; NULL if the template takes only one */
} spellings[] = {
    [CALLS_TAGGED_JSON] = {"\n{\"name\": \"", "\", \"arguments\": ", "}\n", "\n"},
    [CALLS_TAGGED_TEXT] = {"\n" FUNCTION_OPEN, ">", "\n" FUNCTION_CLOSE "\n", "\n"},
    [CALLS_BARE_JSON] = {"{\"name\": \"", "\", \"parameters\": ", "}", NULL},
    [CALLS_LISTED] = {"{\"name\": \"", "\", \"arguments\": ", "}", ", "},
    [CALLS_NAMED] = {"", "", "", ""},
};

struct call_script {
    struct grammar_builder *builder;
    const struct reply_rules *rules;
    struct error *err;
};

/* The places that a reply's first word may leave from. */
static enum status add_leading_spaces(struct grammar_builder *builder, struct grammar_place *start,
                                      struct grammar_place **places)
{
    places[0] = start;
    for (size_t i = 1; i <= MAX_LEADING_SPACES; i++) {
        places[i] = NULL;
        TRY(grammar_add_word(builder, places[i - 1], text_of(" "), &places[i]));
        TRY(grammar_add_word(builder, places[i - 1], text_of("\n"), &places[i]));
    }
    return ST_OK;
}

static enum status build_content(struct grammar_builder *builder, struct grammar_place *start,
                                 const void *context, struct error *err)
{
    const struct reply_rules *rules = context;
    const struct grammar_value *value;
    enum status status = grammar_compile(builder, rules->schema, false, &value);
    if (status != ST_OK) {
        error_prefix(err, "the schema");
        return status;
    }

    struct grammar_place *starts[MAX_LEADING_SPACES + 1], *end;
    TRY(add_leading_spaces(builder, start, starts));
    TRY(grammar_add_place(builder, true, &end));
    for (size_t i = 0; i <= MAX_LEADING_SPACES; i++)
        grammar_add_value(starts[i], value, end);
    return ST_OK;
}

/* Moves `*place` past the word. */
static enum status pass_word(const struct call_script *script, struct grammar_place **place,
                             const char *word)
{
    struct grammar_place *from = *place;
    *place = NULL;
    return grammar_add_word(script->builder, from, text_of(word), place);
}

static enum status add_marker(const struct call_script *script, struct grammar_place *from,
                              enum reply_marker_role role, struct grammar_place **to)
{
    const struct reply_marker *marker = &script->rules->syntax->markers[role];
    return marker->is_special ? grammar_add_special_token(script->builder, from, marker->id, to)
                              : grammar_add_word(script->builder, from, marker->spelling, to);
}

/* A name is written with no escapes, and must not hold what ends it. */
static enum status check_name(const char *name, const char *forbidden, struct error *err)
{
    for (const char *at = name; *at; at++)
        if ((uint8_t)*at < ' ' || strchr(forbidden, *at))
            return fail(err, ST_UNSUPPORTED,
                        "the name '%.64s' may hold no control character, and none of '%s'", name,
                        forbidden);
    return ST_OK;
}

/* Each member may follow any earlier one, unless a required one lies between them. */
static enum status add_parameters(const struct call_script *script, const struct json_tree *schema,
                                  const struct grammar_value *object, struct grammar_place *from,
                                  struct grammar_place *end)
{
    struct grammar_builder *builder = script->builder;
    const struct grammar_member *members;
    size_t count;
    TRY(grammar_list_members(builder, object, &members, &count));

    struct grammar_place **places =
        ARENA_NEW(script->rules->arena, struct grammar_place *, count + 1);
    if (!places)
        return arena_fail(script->rules->arena, script->err);
    places[0] = from;

    size_t first_open = 0;
    for (size_t i = 0; i < count; i++) {
        struct grammar_place *value = NULL;
        TRY(check_name(members[i].name, ">", script->err));
        for (size_t j = first_open; j <= i; j++) {
            struct grammar_place *place = places[j];
            TRY(pass_word(script, &place, "\n" PARAMETER_OPEN));
            TRY(pass_word(script, &place, members[i].name));
            TRY(grammar_add_word(builder, place, text_of(">\n"), &value));
        }

        struct bare_value bare = {schema, members[i].name, members[i].value, PARAMETER_CLOSE};
        TRY(grammar_add_place(builder, false, &places[i + 1]));
        TRY(grammar_add_bare_value(builder, value, bare, places[i + 1]));
        first_open = members[i].is_required ? i + 1 : first_open;
    }

    for (size_t j = first_open; j <= count; j++)
        TRY(grammar_add_word(builder, places[j],
                             text_of(spellings[CALLS_TAGGED_TEXT].after_arguments), &end));
    return ST_OK;
}

/* From the tool's name to the end of its JSON arguments, or past its tagged ones to `end`. */
static enum status add_tool(const struct call_script *script, const struct offered_tool *tool,
                            struct grammar_place *place, struct grammar_place *after_arguments,
                            struct grammar_place *end)
{
    static struct json_tree no_properties = {.kind = JSON_KIND_OBJECT, .key = "properties"};
    static const struct json_tree no_parameters = {JSON_KIND_OBJECT, .children = &no_properties,
                                                   .count = 1};
    const struct json_tree *schema = tool->parameters ? tool->parameters : &no_parameters;
    const struct grammar_value *object;
    TRY(check_name(tool->name, "\"\\>[{ ", script->err));
    TRY(grammar_compile(script->builder, schema, true, &object));

    enum call_style style = script->rules->syntax->style;
    struct grammar_place *arguments;
    TRY(grammar_add_place(script->builder, false, &arguments));
    TRY(pass_word(script, &place, tool->name));
    if (style == CALLS_NAMED)
        TRY(add_marker(script, place, MARKER_ARGUMENTS, &arguments));
    else
        TRY(grammar_add_word(script->builder, place, text_of(spellings[style].after_name),
                             &arguments));

    if (style == CALLS_TAGGED_TEXT)
        return add_parameters(script, schema, object, arguments, end);
    grammar_add_value(arguments, object, after_arguments);
    return ST_OK;
}

/* From the name of any tool to `end`, where the call's own text is over. */
static enum status add_call(const struct call_script *script, struct grammar_place *name,
                            struct grammar_place *end)
{
    const struct reply_rules *rules = script->rules;
    struct text tail = text_of(spellings[rules->syntax->style].after_arguments);
    struct grammar_place *after_arguments = end;
    if (tail.length > 0) {
        TRY(grammar_add_place(script->builder, false, &after_arguments));
        TRY(grammar_add_word(script->builder, after_arguments, tail, &end));
    }

    for (size_t i = 0; i < rules->tool_count; i++) {
        enum status status = add_tool(script, &rules->tools[i], name, after_arguments, end);
        if (status != ST_OK) {
            error_prefix(script->err, "the tool '%.64s'", rules->tools[i].name);
            return status;
        }
    }
    return ST_OK;
}

/* From the reply's start to `opened`, where the first call's own text begins. */
static enum status add_opening(const struct call_script *script, struct grammar_place *start,
                               struct grammar_place *opened, struct grammar_place *name)
{
    struct grammar_builder *builder = script->builder;
    enum call_style style = script->rules->syntax->style;
    struct grammar_place *starts[MAX_LEADING_SPACES + 1], *marked = opened;
    TRY(add_leading_spaces(builder, start, starts));
    if (style == CALLS_LISTED) {
        TRY(grammar_add_place(builder, false, &marked));
        TRY(grammar_add_word(builder, marked, text_of("["), &opened));
        TRY(grammar_add_word(builder, marked, text_of(" ["), &opened));
    }

    for (size_t i = 0; i <= MAX_LEADING_SPACES; i++) {
        TRY(add_marker(script, starts[i], MARKER_CALL_OPEN, &marked));
        if (style == CALLS_BARE_JSON)
            TRY(grammar_add_word(builder, starts[i], text_of(spellings[style].before_name), &name));
    }
    return ST_OK;
}

static enum status build_calls(struct grammar_builder *builder, struct grammar_place *start,
                               const void *context, struct error *err)
{
    const struct call_script script = {builder, context, err};
    enum call_style style = script.rules->syntax->style;
    bool is_tagged = script.rules->syntax->markers[MARKER_CALL_CLOSE].spelling.length > 0;
    bool has_closer = is_tagged || style == CALLS_LISTED;

    struct grammar_place *opened, *name, *called, *done;
    TRY(grammar_add_place(builder, false, &opened));
    name = opened;
    TRY(pass_word(&script, &name, spellings[style].before_name));
    TRY(add_opening(&script, start, opened, name));

    TRY(grammar_add_place(builder, !has_closer, &called));
    TRY(add_call(&script, name, called));
    done = called;
    if (has_closer) {
        TRY(grammar_add_place(builder, true, &done));
        TRY(is_tagged ? add_marker(&script, called, MARKER_CALL_CLOSE, &done)
                      : grammar_add_word(builder, called, text_of("]"), &done));
    }

    if (script.rules->allows_one_call || !spellings[style].between)
        return ST_OK;
    if (style == CALLS_LISTED)
        return grammar_add_word(builder, called, text_of(spellings[style].between), &opened);
    TRY(pass_word(&script, &done, spellings[style].between));
    return add_marker(&script, done, MARKER_CALL_OPEN, &opened);
}

static void describe_content(struct json_writer *json, const struct reply_rules *rules)
{
    json_write_tree(json, "schema", rules->schema);
}

static void describe_calls(struct json_writer *json, const struct reply_rules *rules)
{
    json_write_bool(json, "one", rules->allows_one_call);
    for (size_t i = 0; i < rules->tool_count; i++) {
        json_write_string(json, "name", rules->tools[i].name);
        if (rules->tools[i].parameters)
            json_write_tree(json, "parameters", rules->tools[i].parameters);
    }
}

static enum status acquire(struct reply_rules *rules, struct text salt,
                           void (*describe)(struct json_writer *, const struct reply_rules *),
                           grammar_build_fn *build, struct reply_grammar *out, struct error *err)
{
    struct arena scratch = arena_child(rules->arena);
    struct buffer buffer = {.arena = &scratch};
    struct json_writer json = {.buffer = &buffer};
    json_begin_object(&json, NULL);
    json_write_base64(&json, "salt", salt.bytes, salt.length);
    describe(&json, rules);
    json_end_object(&json);

    struct grammar_store *store = rules->syntax->store;
    struct text key;
    enum status status = join_pieces(&buffer, &scratch, &key, err);
    if (status == ST_OK)
        status = grammar_acquire(store, key, build, rules, &out->grammar, err);
    arena_fini(&scratch);

    TRY(status);
    return matcher_create(store, out->grammar, rules->arena, &out->matcher, err);
}

enum status grammars_acquire(struct reply_rules *rules, struct text salt, struct error *err)
{
    if (rules->schema)
        TRY(acquire(rules, salt, describe_content, build_content, &rules->content, err));
    if (rules->tool_count > 0 && (rules->requires_call || rules->schema || rules->has_strict_calls))
        TRY(acquire(rules, salt, describe_calls, build_calls, &rules->calls, err));
    return ST_OK;
}
