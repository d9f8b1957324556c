#include "server/process/options/table.h"

#include <ctype.h>
#include <strings.h>

#include "base/flags.h"
#include "formats/number.h"

/* More than any machine has, and small enough that sums of such amounts cannot overflow. */
#define MAX_AMOUNT (SIZE_MAX >> 8)

/* Likewise for a time that is counted in nanoseconds: over a century. */
#define MAX_TIME_MS ((size_t)1 << 42)

static void *field(struct options *options, const struct option *option)
{
    return (char *)options + option->offset;
}

static enum status set_switch(const struct option *option, const char *text,
                              struct options *options, struct error *err)
{
    (void)text, (void)err;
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

enum status string_list_append(struct string_list *list, const char *text, struct arena *arena,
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
    return string_list_append(field(options, option), text, &options->arena, err);
}

/* These two refuse what no request could ever match, such as a pattern or a URL with a path. */

static bool is_authority(const char *text)
{
    return *text && !strpbrk(text, "/*?#@, \t");
}

static enum status add_host(const struct option *option, const char *text, struct options *options,
                            struct error *err)
{
    if (!is_authority(text) && strcmp(text, "*") != 0)
        return fail(err, ST_INVALID, "expected HOST, HOST:PORT or *, found '%s'", text);
    return add_string(option, text, options, err);
}

static enum status add_origin(const struct option *option, const char *text,
                              struct options *options, struct error *err)
{
    const char *scheme_end = strstr(text, "://");
    bool is_origin = scheme_end && scheme_end > text && is_authority(scheme_end + strlen("://"));
    if (!is_origin && strcmp(text, "*") != 0 && strcmp(text, "null") != 0)
        return fail(err, ST_INVALID,
                    "expected SCHEME://HOST[:PORT] with no slash after it, null or *, found '%s'",
                    text);
    return add_string(option, text, options, err);
}

static enum status set_level(const struct option *option, const char *text, struct options *options,
                             struct error *err)
{
    return log_level_parse(text, field(options, option), err);
}

/* The words are those of the placeholder, and the field is an enum in their order. */
static enum status set_choice(const struct option *option, const char *text,
                              struct options *options, struct error *err)
{
    return choice_parse(option->placeholder, text, field(options, option), err);
}

static enum status set_shell(const struct option *option, const char *text, struct options *options,
                             struct error *err)
{
    options->wants_completion = true;
    return set_choice(option, text, options, err);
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

static const struct option_type switch_type = {set_switch, .is_action = true};
static const struct option_type shell_type = {set_shell, .is_action = true};
static const struct option_type truth_type = {.set = set_truth};
static const struct option_type list_type = {add_string, .repeats = true};
static const struct option_type hosts_type = {add_host, .repeats = true};
static const struct option_type origins_type = {add_origin, .repeats = true};
static const struct option_type string_type = {.set = set_string};
static const struct option_type choice_type = {.set = set_choice};
static const struct option_type level_type = {.set = set_level};
static const struct option_type count_type = {set_amount, .units = no_units,
                                              .description = "a whole number"};
static const struct option_type size_type = {set_amount, .units = size_units,
                                             .description = "a size such as 4096 or 64MiB"};
static const struct option_type time_type = {set_amount, .units = time_units,
                                             .description = "a time such as 30s or 500ms"};

#define AT(member) offsetof(struct options, member)
#define LIMIT(member) AT(models.defaults.limits.member)
const struct option option_table[] = {
    {"config", "FILE", &string_type, AT(config_file),
     .help = "Read NAME = VALUE lines and [model NAME] sections. Flags and variables outrank it.",
     .heading = "Serving"},
    {"listen", "ADDRESS", &list_type, AT(listeners),
     .help = "Listen on HOST:PORT or unix:PATH; port 0 picks a free one. With no listener at "
             "all: " USUAL_HTTP " and " USUAL_GRPC ", and admin on " USUAL_ADMIN "."},
    {"admin-listen", "ADDRESS", &list_type, AT(admin_listeners),
     .help = "The same, and serve the admin routes there too."},
    {"api-key-file", "FILE", &string_type, AT(api_key_file),
     .help = "Take inference only with one of these keys, one on a line. SIGHUP rereads it."},
    {"admin-key-file", "FILE", &string_type, AT(admin_key_file),
     .help = "Serve the admin routes on every listener, and only with one of these keys."},
    {"allow-origin", "ORIGIN", &origins_type, AT(allowed_origins),
     .help = "Let web pages of this SCHEME://HOST[:PORT] call and read replies (CORS); * is all."},
    {"allow-host", "HOST", &hosts_type, AT(allowed_hosts),
     .help = "With no API key, answer on loopback to this name as well as localhost; * is all."},
    {"allow-token-ids", NULL, &truth_type, AT(allows_token_ids), "false",
     .help = "Take token ids on /v1/embeddings, trusting that they are the model's own."},
    {"tls-cert", "FILE", &string_type, AT(tls.chain),
     .help = "Speak TLS over TCP, with this PEM certificate and its chain. SIGHUP rereads it."},
    {"tls-key", "FILE", &string_type, AT(tls.key),
     .help = "That certificate's private key, in PEM and with no passphrase."},
    {"tls-client-ca", "FILE", &string_type, AT(tls.client_authorities),
     .help = "Require of TLS clients a certificate from one of the authorities in this PEM file."},

    {"model", "[NAME=]SOURCE", &list_type, AT(models.sources),
     .help = "Serve an ONNX file, a checkpoint's folder or a Hugging Face id.",
     .heading = "Models"},
    {"model-repository", "FOLDER", &list_type, AT(repositories),
     .help = "Serve NAME/VERSION/model.onnx and NAME/ checkpoints in it. SIGHUP rescans it."},
    {"default-model", "NAME", &list_type, AT(default_models),
     .help = "Answer requests that name no model: a generator, embedder, reranker or classifier."},
    {"load-on-demand", NULL, &truth_type, AT(models.defaults.loads_on_demand), "false",
     .help = "Load a model at its first request, and unload it when another needs its memory."},
    {"memory-budget", "SIZE", &size_type, AT(memory_budget_bytes), "0",
     .help = "The most memory for the loaded models together; 0 is whatever is free."},
    {"allow-pull", NULL, &truth_type, AT(allows_pull), "false",
     .help = "Let the admin API download models from the hub."},
    {"pull-socket", "FILE", &string_type, AT(pull_socket),
     .help = "Leave downloads to the service at this Unix socket, and start no child for them."},
    {"op-plugin", "FILE", &list_type, AT(op_plugins),
     .help = "Load custom ONNX ops from a shared library."},

    {"device", "DEVICE", &list_type, AT(devices), "auto",
     .help = "Compute on cpu, cuda:N, rocm:N, or auto: the GPUs that work, else the CPU.",
     .heading = "Computing"},
    {"gpu-kernels", "best|portable|untried", &choice_type, AT(gpu.kernels), "best",
     .help = "portable: only those for any GPU. untried: also those never run on hardware."},
    {"kernel-cache", "FOLDER", &string_type, AT(gpu.cache_folder),
     .help =
         "Where the GPU profiler keeps its findings, if not in the usual cache; none stops it."},
    {"threads", "N", &count_type, AT(threads), "0",
     "CPU compute threads; 0 is one for each core that the process may use.", .most = 1024},
    {"event-loops", "N", &count_type, AT(event_loops), "0",
     "Threads that serve connections; 0 is one, or with GPUs up to two for each.", .most = 64},
    {"precision", PRECISION_NAMES, &choice_type, AT(models.defaults.precision), "auto",
     .help = "What models compute in. auto: a file's own types; a checkpoint in f16 on a GPU."},

    {"log-level", "error|warning|info|debug", &level_type, AT(log_level), "info",
     .help = "The least that is logged.", .heading = "Logging"},
    {"log-format", "text|json", &choice_type, AT(log_format), "text",
     .help = "The form of the log's lines."},
    {"access-log", NULL, &truth_type, AT(has_access_log), "false",
     .help = "Log a line for each request, with its id."},

    {"max-body-bytes", "SIZE", &size_type, AT(net.max_body_bytes), "64MiB",
     "The largest request body.", .least = 1, .heading = "Limits"},
    {"max-upload-bytes", "SIZE", &size_type, AT(net.max_upload_bytes), "8GiB",
     "The largest model that an admin may upload.", .least = 1},
    {"max-header-bytes", "SIZE", &size_type, AT(net.max_header_bytes), "64KiB",
     "The largest request line and headers, together.", .least = 1},
    {"max-json-depth", "N", &count_type, AT(max_json_depth), "64", "The deepest nesting of JSON.",
     .least = 4, .most = 1024},
    {"max-protobuf-fields", "N", &count_type, AT(max_protobuf_fields), "65536",
     "The most fields in a protobuf message; a packed list is one.", .least = 1},
    {"max-output-bytes", "SIZE", &size_type, LIMIT(output_bytes), "1GiB",
     "The largest outputs of one request, together.", .least = 1},
    {"max-workspace-bytes", "SIZE", &size_type, AT(max_workspace_bytes), "1GiB",
     "The most working memory for one batch. Unless given, at most a quarter of memory.",
     .least = 1, .follows_memory = true},
    {"max-inflight-bytes", "SIZE", &size_type, AT(max_inflight_bytes), "2GiB",
     "The most memory that all requests hold together. Unless given, at most a quarter of memory.",
     .least = 1, .follows_memory = true},
    {"max-queue-requests", "N", &count_type, LIMIT(queue_requests), "1024",
     "The most requests that wait for one model.", .least = 1},
    {"max-queue-seconds", "TIME", &time_type, LIMIT(queue_ms), "60",
     "Refuse a request at once if the work ahead of it would take longer; 0 is no limit.",
     .most = MAX_TIME_MS},
    {"max-request-texts", "N", &count_type, LIMIT(request_texts), "2048",
     "The most texts, pairs of texts or images in one request.", .least = 1},
    {"max-image-pixels", "N", &count_type, LIMIT(image_pixels), "8e7",
     "The most pixels in one image, as its file has it.", .least = 1},
    {"max-audio-seconds", "N", &count_type, LIMIT(audio_seconds), "14400",
     "The longest recording, in seconds; 0 is no limit.", .most = INT32_MAX},
    {"max-item-flops", "N", &count_type, LIMIT(item_flops), "5e14",
     "The most arithmetic for one text, one row, or a request that cannot be split.", .least = 1,
     .most = INT64_MAX - 1},
    {"max-loop-trips", "N", &count_type, LIMIT(loop_trips), "1e6",
     "The most trips through an ONNX model's loops for one request, together.", .least = 1,
     .most = INT64_MAX - 1},
    {"max-batch-tokens", "N", &count_type, LIMIT(batch_tokens), "0",
     "The size at which a batch is full; 0 is each device's own choice.", .most = INT32_MAX},
    {"max-context-tokens", "N", &count_type, LIMIT(context_tokens), "0",
     "The most tokens in a prompt and its reply together; 0 is each model's own limit.",
     .most = INT32_MAX},
    {"kv-cache-bytes", "SIZE", &size_type, LIMIT(kv_cache_bytes), "0",
     "The key/value cache of each generator; 0 lets it grow as needed, to a quarter of memory.",
     .least = 0},
    {"max-draft-tokens", "N", &count_type, LIMIT(draft_tokens), "7",
     "The most tokens that a step of generation guesses ahead; 0 turns speculation off.",
     .most = PAGE_TOKENS - 1},
    {"max-sequences", "N", &count_type, AT(max_sequences), "4096",
     "The most live sequences of one model with sequence_batching.", .least = 1},
    {"max-sequence-bytes", "SIZE", &size_type, AT(max_sequence_bytes), "256MiB",
     "The most memory that the states of all such sequences hold together.", .least = 1},
    {"max-connections", "N", &count_type, AT(net.max_connections), "16384",
     "The most open connections.", .least = 1, .most = INT32_MAX},

    {"header-timeout", "TIME", &time_type, AT(net.header_timeout_ms), "10s",
     "How long a request's headers may take, from their first byte.", .least = 1,
     .heading = "Time-outs"},
    {"body-timeout", "TIME", &time_type, AT(net.body_timeout_ms), "30s",
     "How long each 64 KiB of a request's body may take.", .least = 1},
    {"send-timeout", "TIME", &time_type, AT(net.send_timeout_ms), "30s",
     "How long a client may leave its reply unread.", .least = 1},
    {"idle-timeout", "TIME", &time_type, AT(net.idle_timeout_ms), "5m",
     "How long a connection stays open with no request.", .least = 1},
    {"yield-after", "TIME", &time_type, AT(yield_after_ms), "10ms",
     "How long a batch on the CPU runs before it lets much shorter requests in.",
     .most = MAX_TIME_MS},
    {"stall-timeout", "TIME", &time_type, AT(stall_timeout_ms), "5m",
     "How long a batch may make no progress before liveness and systemd's watchdog fail.",
     .least = 1, .most = MAX_TIME_MS},
    {"shutdown-grace", "TIME", &time_type, AT(shutdown_grace_ms), "0s",
     .help = "How long to go on serving, unready, after SIGTERM."},
    {"shutdown-timeout", "TIME", &time_type, AT(shutdown_timeout_ms), "30s",
     "How long accepted requests may then take.", .least = 1},

    {"model-control-mode", "none|explicit|poll", &choice_type, AT(control_mode), "none",
     .help = "As in Triton. explicit: clients load and unload. poll: changes load by themselves.",
     .heading = "Triton's flags"},
    {"load-model", "NAME", &list_type, AT(chosen_models),
     .help = "In explicit mode, load this model of the repository at start; * is all."},
    {"repository-poll-secs", "TIME", &time_type, AT(poll_ms), "15s",
     "In poll mode, the time between two looks.", .least = 1},
    {"model-store", "FOLDER", &list_type, AT(stores),
     .help = "Triton's other name for --model-repository. Its folders come first."},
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

    {"check-config", NULL, &switch_type, AT(wants_check),
     .help = "Check the options and the files that they name, load no model, and exit.",
     .heading = "Others"},
    {"completion", SHELL_NAMES, &shell_type, AT(shell),
     .help = "Print the completion script for that shell and exit."},
    {"manual", NULL, &switch_type, AT(wants_manual), .help = "Print the man page and exit."},
    {"version", NULL, &switch_type, AT(wants_version), .help = "Print the version and exit."},
    {"help", NULL, &switch_type, AT(wants_help), .help = "Print this text and exit."},
    {0},
};
const size_t option_count = COUNT_OF(option_table) - 1;
_Static_assert(COUNT_OF(option_table) <= MAX_OPTIONS, "each option needs a mark");

const struct option *option_find(const char *name)
{
    for (const struct option *option = option_table; option->name; option++)
        if (strcmp(option->name, name) == 0)
            return option;
    return NULL;
}

void option_respell(char *name)
{
    for (; *name; name++)
        *name = (char)(*name == '_' ? '-' : tolower((unsigned char)*name));
}
