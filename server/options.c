#include "server/options.h"

#include <ctype.h>
#include <inttypes.h>
#include <strings.h>

#include "server/number.h"

#define VARIABLE_PREFIX "TENSORD_"

#define USUAL_HTTP "127.0.0.1:8000"
#define USUAL_GRPC "127.0.0.1:8001"
#define USUAL_ADMIN "127.0.0.1:8002"

/* More than any machine has, and small enough that sums of such amounts cannot overflow. */
#define MAX_AMOUNT (SIZE_MAX >> 8)

struct option;

struct unit {
    const char *suffix;
    uint64_t factor;
};

struct option_type {
    enum status (*set)(const struct option *option, const char *text, struct options *options,
                       struct error *err);
    bool is_switch; /* needs no value; has no variable unless it has a default */
    bool repeats;
    const struct unit *units;
    const char *description; /* of an amount, for errors */
};

struct option {
    const char *name;
    const char *placeholder;
    const struct option_type *type;
    size_t offset;
    const char *default_text; /* in the form that the variable takes */
    const char *help;
    size_t least, most; /* of an amount; 0 for `most` stands for MAX_AMOUNT */
};

static void *field(struct options *options, const struct option *option)
{
    return (char *)options + option->offset;
}

static enum status set_switch(const struct option *option, const char *text,
                              struct options *options, struct error *err)
{
    if (text)
        return fail(err, ST_INVALID, "it takes no value");
    *(bool *)field(options, option) = true;
    return ST_OK;
}

static enum status set_truth(const struct option *option, const char *text, struct options *options,
                             struct error *err)
{
    bool *truth = field(options, option);
    *truth = !text || strcasecmp(text, "true") == 0 || strcmp(text, "1") == 0;
    if (*truth || strcasecmp(text, "false") == 0 || strcmp(text, "0") == 0)
        return ST_OK;
    return fail(err, ST_INVALID, "expected true or false, found '%s'", text);
}

static enum status set_string(const struct option *option, const char *text,
                              struct options *options, struct error *err)
{
    const char **string = field(options, option);
    if (!*text)
        return fail(err, ST_INVALID, "the value is empty");
    *string = arena_strdup(&options->arena, text);
    return *string ? ST_OK : fail_no_memory(err);
}

static enum status append(struct string_list *list, const char *text, struct arena *arena,
                          struct error *err)
{
    const char *copy = arena_strdup(arena, text);
    list->items = arena_grow(arena, list->items, list->count, sizeof *list->items);
    if (!copy || !list->items)
        return fail_no_memory(err);

    list->items[list->count++] = copy;
    return ST_OK;
}

static enum status add_string(const struct option *option, const char *text,
                              struct options *options, struct error *err)
{
    return append(field(options, option), text, &options->arena, err);
}

static enum status set_level(const struct option *option, const char *text, struct options *options,
                             struct error *err)
{
    return log_level_parse(text, field(options, option), err);
}

static enum status set_mode(const struct option *option, const char *text, struct options *options,
                            struct error *err)
{
    static const char *const names[] = {"none", "explicit", "poll"};
    enum control_mode *mode = field(options, option);
    for (*mode = 0; *mode < COUNT_OF(names); ++*mode)
        if (strcasecmp(text, names[*mode]) == 0)
            return ST_OK;
    return fail(err, ST_INVALID, "expected none, explicit or poll, found '%s'", text);
}

static const struct unit *find_unit(const struct unit *units, const char *suffix)
{
    for (; units->suffix; units++)
        if (strcasecmp(units->suffix, suffix + (*suffix == ' ')) == 0)
            return units;
    return NULL;
}

static enum status set_amount(const struct option *option, const char *text,
                              struct options *options, struct error *err)
{
    struct number number;
    const struct unit *unit = NULL;
    if (isdigit((unsigned char)*text) && number_scan(text, text + strlen(text), &number))
        unit = find_unit(option->type->units, text + number.length);
    if (!unit)
        return fail(err, ST_INVALID, "expected %s, found '%s'", option->type->description, text);

    /* Scaling the digits, not the value, keeps "1.5GiB" exact. */
    uint64_t amount;
    size_t most = option->most ? option->most : MAX_AMOUNT;
    if (__builtin_mul_overflow(number.digits, unit->factor, &number.digits) ||
        !number_store(&number, &amount, DT_U64, 0) || amount < option->least || amount > most)
        return fail(err, ST_INVALID, "'%s' does not come to a whole number from %zu to %zu", text,
                    option->least, most);

    *(size_t *)field(options, option) = (size_t)amount;
    return ST_OK;
}

static const struct unit no_units[] = {{"", 1}, {0}};
static const struct unit time_units[] = {
    {"", 1000}, {"ms", 1}, {"s", 1000}, {"m", 60000}, {"h", 3600000}, {0},
};
static const struct unit size_units[] = {
    {"", 1},    {"B", 1},   {"KiB", KIB}, {"MiB", MIB},    {"GiB", GIB},       {"K", KIB},
    {"M", MIB}, {"G", GIB}, {"kB", 1000}, {"MB", 1000000}, {"GB", 1000000000}, {0},
};

static const struct option_type switch_type = {set_switch, .is_switch = true};
static const struct option_type truth_type = {set_truth, .is_switch = true};
static const struct option_type list_type = {add_string, .repeats = true};
static const struct option_type string_type = {.set = set_string};
static const struct option_type mode_type = {.set = set_mode};
static const struct option_type level_type = {.set = set_level};
static const struct option_type count_type = {set_amount, .units = no_units,
                                              .description = "a whole number"};
static const struct option_type size_type = {set_amount, .units = size_units,
                                             .description = "a size such as 4096 or 64MiB"};
static const struct option_type time_type = {set_amount, .units = time_units,
                                             .description = "a time such as 30s or 500ms"};

#define AT(member) offsetof(struct options, member)
static const struct option table[] = {
    {"listen", "ADDRESS", &list_type, AT(listeners),
     .help = "Listen on HOST:PORT or unix:PATH; port 0 picks a free one. With no listener at all:\n"
             "        " USUAL_HTTP " and " USUAL_GRPC ", and admin on " USUAL_ADMIN "."},
    {"admin-listen", "ADDRESS", &list_type, AT(admin_listeners),
     .help = "The same, and serve the admin routes there too."},
    {"api-key-file", "FILE", &string_type, AT(api_key_file),
     .help = "Take inference only with one of these keys, which stand one on a line."},
    {"admin-key-file", "FILE", &string_type, AT(admin_key_file),
     .help = "Serve the admin routes on every listener, and only with one of these keys."},
    {"model", "[NAME=]SOURCE", &list_type, AT(models),
     .help = "Serve an ONNX file, a checkpoint's folder or a Hugging Face id."},
    {"model-repository", "FOLDER", &list_type, AT(repositories),
     .help = "Serve NAME/VERSION/model.onnx and NAME/ checkpoints in it. SIGHUP rescans it."},
    {"op-plugin", "FILE", &list_type, AT(op_plugins),
     .help = "Load custom ONNX ops from a shared library."},
    {"device", "DEVICE", &list_type, AT(devices), "auto",
     .help = "Compute on cpu, cuda:N, or auto: the GPUs that work, else the CPU."},
    {"threads", "N", &count_type, AT(threads), "0",
     "CPU compute threads; 0 is as many as the process may use.", .most = 1024},
    {"log-level", "LEVEL", &level_type, AT(log_level), "info",
     .help = "error, warning, info or debug."},
    {"allow-token-ids", NULL, &truth_type, AT(allows_token_ids), "false",
     .help = "Take token ids on /v1/embeddings, trusting that they are the model's own."},

    {"max-body-bytes", "SIZE", &size_type, AT(net.max_body_bytes), "64MiB",
     "The largest request body.", .least = 1},
    {"max-upload-bytes", "SIZE", &size_type, AT(net.max_upload_bytes), "8GiB",
     "The largest model that an admin may upload.", .least = 1},
    {"max-header-bytes", "SIZE", &size_type, AT(net.max_header_bytes), "64KiB",
     "The largest request line and headers, together.", .least = 1},
    {"max-json-depth", "N", &count_type, AT(max_json_depth), "64", "The deepest nesting of JSON.",
     .least = 4, .most = 1024},
    {"max-protobuf-fields", "N", &count_type, AT(max_protobuf_fields), "65536",
     "The most fields in a protobuf message; a packed list is one.", .least = 1},
    {"max-output-bytes", "SIZE", &size_type, AT(max_output_bytes), "1GiB",
     "The largest outputs of one request, together.", .least = 1},
    {"max-workspace-bytes", "SIZE", &size_type, AT(max_workspace_bytes), "1GiB",
     "The most working memory for one batch.", .least = 1},
    {"max-inflight-bytes", "SIZE", &size_type, AT(max_inflight_bytes), "2GiB",
     "The most memory that all requests hold together: bodies, tensors and replies.", .least = 1},
    {"max-queue-requests", "N", &count_type, AT(max_queue_requests), "1024",
     "The most requests that wait for one model.", .least = 1},
    {"max-request-texts", "N", &count_type, AT(max_request_texts), "2048",
     "The most texts, or pairs of texts, in one request.", .least = 1},
    {"max-batch-tokens", "N", &count_type, AT(max_batch_tokens), "0",
     "The size at which a batch is full; 0 is each device's own choice.", .most = INT32_MAX},
    {"max-connections", "N", &count_type, AT(net.max_connections), "16384",
     "The most open connections.", .least = 1, .most = INT32_MAX},

    {"header-timeout", "TIME", &time_type, AT(net.header_timeout_ms), "10s",
     "How long a request's headers may take, from their first byte.", .least = 1},
    {"body-timeout", "TIME", &time_type, AT(net.body_timeout_ms), "30s",
     "How long each 64 KiB of a request's body may take.", .least = 1},
    {"send-timeout", "TIME", &time_type, AT(net.send_timeout_ms), "30s",
     "How long a client may leave its reply unread.", .least = 1},
    {"idle-timeout", "TIME", &time_type, AT(net.idle_timeout_ms), "5m",
     "How long a connection stays open with no request.", .least = 1},

    {"model-control-mode", "MODE", &mode_type, AT(control_mode), "none",
     .help = "As in Triton. explicit: clients load and unload. poll: changes load by themselves."},
    {"load-model", "NAME", &list_type, AT(chosen_models),
     .help = "In explicit mode, load this model of the repository at start; * is all."},
    {"repository-poll-secs", "TIME", &time_type, AT(poll_ms), "15s",
     "In poll mode, the time between two looks.", .least = 1},
    {"model-store", "FOLDER", &list_type, AT(stores),
     .help = "Triton's other name for --model-repository."},
    {"http-port", "PORT", &string_type, AT(http.port),
     .help = "Triton's --listen 0.0.0.0:PORT. Its other two ports open as well."},
    {"grpc-port", "PORT", &string_type, AT(grpc.port), .help = "The same."},
    {"metrics-port", "PORT", &string_type, AT(metrics.port), .help = "The same."},
    {"allow-http", NULL, &truth_type, AT(http.is_allowed), "true",
     .help = "With =false, leave that port shut."},
    {"allow-grpc", NULL, &truth_type, AT(grpc.is_allowed), "true", .help = "Likewise."},
    {"allow-metrics", NULL, &truth_type, AT(metrics.is_allowed), "true", .help = "Likewise."},
    {"strict-model-config", NULL, &truth_type, AT(is_config_strict), "false",
     .help = "Has no effect: what a configuration leaves out follows from the model."},

    {"version", NULL, &switch_type, AT(wants_version), .help = "Print the version and exit."},
    {"help", NULL, &switch_type, AT(wants_help), .help = "Print this text and exit."},
};

static const struct option *find_option(const char *name, size_t length)
{
    for (size_t i = 0; i < COUNT_OF(table); i++)
        if (strlen(table[i].name) == length && strncmp(table[i].name, name, length) == 0)
            return &table[i];
    return NULL;
}

/* Consumes "--name", "--name=value" or "--name" "value", and marks the option as given. */
static enum status parse_flag(struct options *options, char *const **arguments, bool *is_given,
                              struct error *err)
{
    const char *flag = *(*arguments)++;
    if (strcmp(flag, "-h") == 0)
        flag = "--help";
    if (*flag != '-')
        return fail(err, ST_INVALID, "unexpected argument '%s'; a model goes after --model", flag);

    size_t length = strcspn(flag, "=");
    const struct option *option = flag[1] == '-' ? find_option(flag + 2, length - 2) : NULL;
    if (!option)
        return fail(err, ST_INVALID, "unknown option '%.*s'", (int)length, flag);
    is_given[option - table] = true;

    const char *value = flag[length] ? flag + length + 1 : NULL;
    bool has_truth_next = option->type == &truth_type && **arguments && ***arguments != '-';
    if (!value && (!option->type->is_switch || has_truth_next)) {
        if (!**arguments || strncmp(**arguments, "--", 2) == 0)
            return fail(err, ST_INVALID, "%s needs a value: %s", flag, option->placeholder);
        value = *(*arguments)++;
    }

    enum status status = option->type->set(option, value, options, err);
    if (status != ST_OK)
        error_prefix(err, "--%s", option->name);
    return status;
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

static enum status set_from_variable(const struct option *option, char *const *environment,
                                     struct options *options, struct error *err)
{
    char name[64] = VARIABLE_PREFIX;
    size_t length = strlen(name);
    for (const char *at = option->name; *at; at++)
        name[length++] = (char)(*at == '-' ? '_' : toupper(*at));

    const char *text = option->default_text;
    for (; *environment; environment++) {
        const char *entry = *environment;
        if (strncmp(entry, name, length) == 0 && entry[length] == '=' && entry[length + 1])
            text = entry + length + 1;
    }

    enum status status = text ? set_all(option, text, options, err) : ST_OK;
    if (status != ST_OK)
        error_prefix(err, "%s", name);
    return status;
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
            TRY(append(port ? &options->listeners : &options->implied_listeners, address, arena,
                       err));
    }
    if (is_like_triton || options->listeners.count > 0 || options->admin_listeners.count > 0)
        return ST_OK;

    TRY(append(&options->listeners, USUAL_HTTP, arena, err));
    TRY(append(&options->listeners, USUAL_GRPC, arena, err));
    return append(&options->admin_listeners, USUAL_ADMIN, arena, err);
}

static enum status settle(struct options *options, struct error *err)
{
    for (size_t i = 0; i < options->stores.count; i++)
        TRY(append(&options->repositories, options->stores.items[i], &options->arena, err));
    if (options->chosen_models.count > 0 && options->control_mode != CONTROL_EXPLICIT)
        return fail(err, ST_INVALID, "--load-model needs --model-control-mode=explicit");
    return settle_listeners(options, err);
}

enum status options_parse(struct options *options, char *const *arguments, char *const *environment,
                          struct error *err)
{
    *options = (struct options){0};

    bool is_given[COUNT_OF(table)] = {false};
    while (*arguments)
        TRY(parse_flag(options, &arguments, is_given, err));
    if (options->wants_help || options->wants_version)
        return ST_OK;

    for (size_t i = 0; i < COUNT_OF(table); i++)
        if (!is_given[i] && (!table[i].type->is_switch || table[i].default_text))
            TRY(set_from_variable(&table[i], environment, options, err));
    return settle(options, err);
}

void options_fini(struct options *options)
{
    arena_fini(&options->arena);
}

void options_print_help(FILE *out)
{
    fputs("Usage: tensord [OPTION]...\n"
          "       tensord check MODEL [OPTION]...   (see tensord check --help)\n"
          "Serves checkpoints, ONNX models and tensor kernels over HTTP and gRPC.\n\n",
          out);

    for (const struct option *option = table; option < table + COUNT_OF(table); option++) {
        fprintf(out, "  --%s", option->name);
        if (option->placeholder)
            fprintf(out, " %s%s", option->placeholder, option->type->repeats ? ", repeatable" : "");
        if (option->default_text)
            fprintf(out, " (default: %s)", option->default_text);
        fprintf(out, "\n        %s\n", option->help);
    }

    fputs(
        "\nA SIZE is in bytes, or in KiB, MiB, GiB, kB, MB or GB. A TIME is in seconds, or in ms,\n"
        "s, m or h. Each setting has a variable, which its flag overrides:\n"
        "--max-body-bytes is " VARIABLE_PREFIX "MAX_BODY_BYTES. In a variable, commas separate\n"
        "the values of a repeatable option.\n",
        out);
}
