/* options.c: reads flags and variables, and settles what follows from several options. */
#include <ctype.h>

#include "base/cgroup.h"
#include "base/file.h"
#include "base/flags.h"
#include "server/process/options/table.h"

struct command_line {
    struct options *options;
    bool *is_given;
};

struct flag_form option_form(size_t flag)
{
    const struct option *option = &option_table[flag];
    return (struct flag_form){option->name, option->placeholder,
                              .letter = strcmp(option->name, "help") == 0 ? 'h' : 0,
                              .may_have_value = !option->type->is_action};
}

static enum status take_flag(void *context, size_t flag, const char *value, struct error *err)
{
    const struct command_line *line = context;
    const struct option *option = &option_table[flag];
    line->is_given[flag] = true;

    enum status status = option->type->set(option, value, line->options, err);
    if (status != ST_OK)
        error_prefix(err, "--%s", option->name);
    return status;
}

static enum status refuse_operand(void *context, const char *word, struct error *err)
{
    (void)context;
    return fail(err, ST_INVALID, "unexpected argument '%s'; a model goes after --model", word);
}

static void word_unknown(const char *word, char letter, struct error *err)
{
    (void)letter;
    error_set(err, "unknown option '%.*s'", (int)strcspn(word, "="), word);
}

static enum status read_flags(struct command_line *line, char *const *words, struct error *err)
{
    const struct flag_syntax syntax = {
        .flag_count = option_count,
        .form_of = option_form,
        .refuses_flag_as_value = true,
        .take_flag = take_flag,
        .take_operand = refuse_operand,
        .word_unknown = word_unknown,
    };
    return flags_parse(&syntax, words, line, err);
}

/* Commas separate the values of an option that repeats. */
static enum status set_all(const struct option *option, const char *text, struct options *options,
                           struct error *err)
{
    if (!option->type->repeats)
        return option->type->set(option, text, options, err);

    char *rest = arena_strdup(&options->arena, text);
    if (!rest)
        return fail_no_memory(err);
    for (const char *value; (value = strsep(&rest, ","));)
        if (*value)
            TRY(option->type->set(option, value, options, err));
    return ST_OK;
}

/* NULL if it is unset or empty. */
static const char *find_variable(char *const *environment, const char *name)
{
    size_t length = strlen(name);
    const char *text = NULL;
    for (; *environment; environment++) {
        const char *entry = *environment;
        if (strncmp(entry, name, length) == 0 && entry[length] == '=' && entry[length + 1])
            text = entry + length + 1;
    }
    return text;
}

static enum status set_from_variable(const struct option *option, char *const *environment,
                                     struct options *options, bool *is_given, struct error *err)
{
    char name[64] = VARIABLE_PREFIX;
    size_t length = strlen(name);
    for (const char *at = option->name; *at; at++)
        name[length++] = (char)(*at == '-' ? '_' : toupper(*at));

    const char *text = find_variable(environment, name);
    *is_given = text != NULL;
    enum status status = text ? set_all(option, text, options, err) : ST_OK;
    if (status != ST_OK)
        error_prefix(err, "%s", name);
    return status;
}

/* A quarter each for requests and the workspace leaves half for the weights. */
static enum status set_default(const struct option *option, struct options *options,
                               struct error *err)
{
    TRY(set_all(option, option->default_text, options, err));
    if (!option->follows_memory)
        return ST_OK;

    size_t *amount = (size_t *)((char *)options + option->offset);
    size_t memory_bytes = usable_memory_bytes();
    if (amount == &options->max_workspace_bytes)
        options->workspace_share_bytes = memory_bytes / 4;
    if (*amount > memory_bytes / 4) {
        *amount = memory_bytes / 4;
        options->scarce_memory_bytes = memory_bytes;
    }
    return ST_OK;
}

/* What follows from several options together. */

static enum status settle_listeners(struct options *options, struct error *err)
{
    struct arena *arena = &options->arena;
    const struct port_alias *aliases[] = {&options->http, &options->grpc, &options->metrics};
    static const char *const usual_ports[] = {"8000", "8001", "8002"};
    bool is_like_triton = options->listeners.count == 0 &&
                          (options->http.port || options->grpc.port || options->metrics.port);

    for (size_t i = 0; i < COUNT_OF(aliases); i++) {
        const char *port = aliases[i]->port;
        char address[64];
        snprintf(address, sizeof address, "0.0.0.0:%s", port ? port : usual_ports[i]);
        if (aliases[i]->is_allowed && (port || is_like_triton))
            TRY(string_list_append(port ? &options->listeners : &options->implied_listeners,
                                   address, arena, err));
    }

    /* A listener's own name may resolve to loopback, as a machine's often does. */
    for (size_t i = 0; i < options->listeners.count; i++)
        TRY(string_list_append(&options->allowed_hosts, options->listeners.items[i], arena, err));

    if (is_like_triton || options->listeners.count > 0 || options->admin_listeners.count > 0)
        return ST_OK;

    options->has_usual_listeners = true;
    TRY(string_list_append(&options->listeners, USUAL_HTTP, arena, err));
    TRY(string_list_append(&options->listeners, USUAL_GRPC, arena, err));
    return string_list_append(&options->admin_listeners, USUAL_ADMIN, arena, err);
}

static enum status settle_kernel_cache(struct options *options, char *const *environment,
                                       struct error *err)
{
    /* The first is systemd's. */
    static const char *const places[][2] = {
        {"CACHE_DIRECTORY", "kernels"},
        {"XDG_CACHE_HOME", "tensord/kernels"},
        {"HOME", ".cache/tensord/kernels"},
    };

    const char **folder = &options->gpu.cache_folder;
    for (size_t i = 0; i < COUNT_OF(places) && !*folder; i++) {
        const char *start = find_variable(environment, places[i][0]);
        if (start && !(*folder = path_join(&options->arena, start, places[i][1])))
            return fail_no_memory(err);
    }
    if (*folder && strcmp(*folder, "none") == 0)
        *folder = NULL;
    return ST_OK;
}

static enum status settle(struct options *options, char *const *environment, struct error *err)
{
    TRY(settle_kernel_cache(options, environment, err));
    for (size_t i = 0; i < options->repositories.count; i++)
        TRY(string_list_append(&options->stores, options->repositories.items[i], &options->arena,
                               err));
    options->repositories = options->stores;
    if (options->chosen_models.count > 0 && options->control_mode != CONTROL_EXPLICIT)
        return fail(err, ST_INVALID, "--load-model needs --model-control-mode=explicit");
    return settle_listeners(options, err);
}

enum status options_parse(struct options *options, char *const *arguments, char *const *environment,
                          struct error *err)
{
    *options = (struct options){.arguments = arguments};

    bool is_given[MAX_OPTIONS] = {false};
    struct command_line line = {options, is_given};
    TRY(read_flags(&line, arguments, err));
    if (options->wants_help || options->wants_manual || options->wants_version ||
        options->wants_completion)
        return ST_OK;

    for (size_t i = 0; option_table[i].name; i++)
        if (!is_given[i] && !option_table[i].type->is_action)
            TRY(set_from_variable(&option_table[i], environment, options, &is_given[i], err));
    if (options->config_file)
        TRY(options_read_file(options, options->config_file, is_given, err));
    for (size_t i = 0; option_table[i].name; i++)
        if (!is_given[i] && option_table[i].default_text)
            TRY(set_default(&option_table[i], options, err));
    return settle(options, environment, err);
}

static bool follows_reloads(const struct option *option)
{
    size_t models_at = offsetof(struct options, models);
    return option->offset == offsetof(struct options, log_level) ||
           (option->offset >= models_at && option->offset < models_at + sizeof(struct model_list));
}

void options_warn_unapplied(const struct options *running, const struct options *read)
{
    for (size_t i = 0; i < option_count; i++)
        if (running->file_hashes[i] != read->file_hashes[i] && !follows_reloads(&option_table[i]))
            log_warning("%s: the change of %s takes a restart", running->config_file,
                        option_table[i].name);
}

void options_fini(struct options *options)
{
    arena_fini(&options->arena);
}
