#include "config.h"

#include "server/telemetry/settings.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "base/log.h"
#include "base/macros.h"
#include "base/utf8.h"
#include "formats/percent.h"

#define BLANKS " \t"
#define HEADER_NAME_CHARACTERS \
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789!#$%&'*+-.^_`|~"
#define GRPC_PATH "/opentelemetry.proto.collector.trace.v1.TraceService/Export"

struct variable {
    char name[64];
    const char *value; /* NULL if it is unset or empty */
};

static struct variable find_with(char *const *variables, const char *prefix, const char *name)
{
    struct variable variable = {.value = NULL};
    size_t length = (size_t)snprintf(variable.name, sizeof variable.name, "%s%s", prefix, name);
    for (char *const *at = variables; *at && !variable.value; at++)
        if (strncmp(*at, variable.name, length) == 0 && (*at)[length] == '=' && (*at)[length + 1])
            variable.value = *at + length + 1;
    return variable;
}

static struct variable find(char *const *variables, const char *name)
{
    return find_with(variables, "OTEL_", name);
}

/* The exporter's variable for traces, or else that for all signals. */
static struct variable find_otlp(char *const *variables, const char *name)
{
    struct variable own = find_with(variables, "OTEL_EXPORTER_OTLP_TRACES_", name);
    return own.value ? own : find_with(variables, "OTEL_EXPORTER_OTLP_", name);
}

/* Values */

static void ignore(const struct variable *variable, const char *expected)
{
    log_warning("%s is ignored: it must be %s, not '%.60s'", variable->name, expected,
                variable->value);
}

/* Whether it is `other`, rather than `usual`. */
static bool read_choice(struct variable variable, const char *usual, const char *other)
{
    if (!variable.value || strcasecmp(variable.value, usual) == 0)
        return false;
    if (strcasecmp(variable.value, other) == 0)
        return true;

    char expected[64];
    snprintf(expected, sizeof expected, "%s or %s", usual, other);
    ignore(&variable, expected);
    return false;
}

static uint64_t read_number(struct variable variable, long least, uint64_t usual)
{
    if (!variable.value)
        return usual;

    char *end;
    long long number = strtoll(variable.value, &end, 10);
    if (!*end && number >= least && number <= INT32_MAX)
        return (uint64_t)number;
    ignore(&variable, least > 0 ? "a whole number from 1 to 2147483647"
                                : "a whole number from 0 to 2147483647");
    return usual;
}

/* 0 stands for no limit. */
static uint64_t read_timeout_ms(struct variable variable, uint64_t usual_ms)
{
    uint64_t timeout_ms = read_number(variable, 0, usual_ms);
    return timeout_ms > 0 ? timeout_ms : INT32_MAX;
}

static bool list_has(const char *list, const char *word)
{
    while (*(list += strspn(list, "," BLANKS))) {
        size_t length = strcspn(list, "," BLANKS);
        if (length == strlen(word) && strncasecmp(list, word, length) == 0)
            return true;
        list += length;
    }
    return false;
}

/* Replaces the item of that name, if there is one. */
static enum status put(struct named_texts *list, struct named_text item, struct arena *arena,
                       struct error *err)
{
    size_t place = 0;
    while (place < list->count && strcmp(list->items[place].name, item.name) != 0)
        place++;
    if (place == list->count) {
        if (!(list->items = arena_grow(arena, list->items, list->count, sizeof item)))
            return arena_fail(arena, err);
        list->count++;
    }
    list->items[place] = item;
    return ST_OK;
}

static char *trim(char *text)
{
    text += strspn(text, BLANKS);
    for (char *end = text + strlen(text); end > text && strchr(BLANKS, end[-1]);)
        *--end = '\0';
    return text;
}

static bool decode(char *text)
{
    return percent_decode(text) && utf8_is_printable(text, strlen(text));
}

/* Adds the items of "NAME=VALUE,...". A wrong one is not quoted, since it may hold a secret. */
static enum status read_pairs(struct variable variable, bool are_headers, struct named_texts *list,
                              struct arena *arena, struct error *err)
{
    char *rest = arena_strdup(arena, variable.value ? variable.value : "");
    if (!rest)
        return arena_fail(arena, err);

    for (size_t number = 1; rest; number++) {
        char *text = trim(strsep(&rest, ","));
        if (!*text)
            continue;

        char *name = trim(strsep(&text, "="));
        if (text && *name && decode(name) && decode(text = trim(text)) &&
            (!are_headers || !name[strspn(name, HEADER_NAME_CHARACTERS)]))
            TRY(put(list, (struct named_text){name, text}, arena, err));
        else
            log_warning("item %zu of %s is ignored: it must be NAME=VALUE, percent-encoded", number,
                        variable.name);
    }
    return ST_OK;
}

/* The parts */

static bool is_wanted(char *const *variables)
{
    struct variable exporter = find(variables, "TRACES_EXPORTER");
    if (read_choice(find(variables, "SDK_DISABLED"), "false", "true"))
        return false;
    if (!exporter.value)
        return find_otlp(variables, "ENDPOINT").value != NULL;
    if (list_has(exporter.value, "otlp"))
        return true;

    if (!list_has(exporter.value, "none"))
        log_warning("tracing is off: %s must be otlp or none, not '%.60s'", exporter.name,
                    exporter.value);
    return false;
}

/* Leaves no URL if the endpoint is wrong. That is not quoted, since it may hold a password. */
static enum status read_url(char *const *variables, struct collector_settings *collector,
                            struct arena *arena, struct error *err)
{
    struct variable endpoint = find_otlp(variables, "ENDPOINT");
    const char *base = endpoint.value, *scheme = "";
    if (!base)
        base = collector->is_grpc ? "http://localhost:4317" : "http://localhost:4318";

    if (collector->is_grpc && !strstr(base, "://")) {
        bool is_insecure = read_choice(find_otlp(variables, "INSECURE"), "false", "true");
        scheme = is_insecure ? "http://" : "https://";
    } else if (strncasecmp(base, "http://", 7) != 0 && strncasecmp(base, "https://", 8) != 0) {
        log_warning("tracing is off: %s must begin with http:// or https://", endpoint.name);
        return ST_OK;
    }

    bool is_whole = strstr(endpoint.name, "_TRACES_") != NULL;
    const char *path = collector->is_grpc ? GRPC_PATH : is_whole ? "" : "/v1/traces";
    size_t length = strlen(base);
    length -= *path && base[length - 1] == '/';

    char *url = arena_alloc(arena, strlen(scheme) + length + strlen(path) + 1);
    if (!url)
        return arena_fail(arena, err);
    stpcpy(mempcpy(stpcpy(url, scheme), base, length), path);
    collector->url = url;
    return ST_OK;
}

static enum status read_collector(char *const *variables, struct collector_settings *out,
                                  struct arena *arena, struct error *err)
{
    *out = (struct collector_settings){
        .is_grpc = read_choice(find_otlp(variables, "PROTOCOL"), "http/protobuf", "grpc"),
        .compresses = read_choice(find_otlp(variables, "COMPRESSION"), "none", "gzip"),
        .authority_file = find_otlp(variables, "CERTIFICATE").value,
        .certificate_file = find_otlp(variables, "CLIENT_CERTIFICATE").value,
        .key_file = find_otlp(variables, "CLIENT_KEY").value,
        .timeout_ms = read_timeout_ms(find_otlp(variables, "TIMEOUT"), 10000),
    };
    TRY(read_pairs(find_otlp(variables, "HEADERS"), true, &out->headers, arena, err));
    return read_url(variables, out, arena, err);
}

static double read_ratio(struct variable variable)
{
    if (!variable.value)
        return 1;

    char *end;
    double ratio = strtod(variable.value, &end);
    if (!*end && ratio >= 0 && ratio <= 1)
        return ratio;
    ignore(&variable, "a number from 0 to 1");
    return 1;
}

static struct trace_sampling read_sampling(char *const *variables)
{
    static const char parent_based[] = "parentbased_";
    struct variable sampler = find(variables, "TRACES_SAMPLER");
    const char *name = sampler.value ? sampler.value : "parentbased_always_on";

    struct trace_sampling sampling = {.ratio = 1};
    sampling.follows_parent = strncasecmp(name, parent_based, sizeof parent_based - 1) == 0;
    name += sampling.follows_parent ? sizeof parent_based - 1 : 0;
    if (strcasecmp(name, "always_off") == 0) {
        sampling.ratio = 0;
    } else if (strcasecmp(name, "traceidratio") == 0) {
        sampling.ratio = read_ratio(find(variables, "TRACES_SAMPLER_ARG"));
    } else if (strcasecmp(name, "always_on") != 0) {
        ignore(&sampler, "always_on, always_off or traceidratio, perhaps after parentbased_");
        sampling.follows_parent = true;
    }

    struct variable propagators = find(variables, "PROPAGATORS");
    sampling.reads_context = !propagators.value || list_has(propagators.value, "tracecontext");
    if (!sampling.reads_context && !list_has(propagators.value, "none"))
        log_warning("each request begins a new trace: %s lacks tracecontext", propagators.name);
    return sampling;
}

static enum status read_resource(char *const *variables, struct named_texts *out,
                                 struct arena *arena, struct error *err)
{
    TRY(put(out, (struct named_text){"service.name", PACKAGE_NAME}, arena, err));
    TRY(put(out, (struct named_text){"service.version", PACKAGE_VERSION}, arena, err));

    char *host = ARENA_NEW(arena, char, HOST_NAME_MAX + 1);
    if (!host)
        return arena_fail(arena, err);
    if (gethostname(host, HOST_NAME_MAX + 1) == 0 && utf8_is_printable(host, strlen(host)))
        TRY(put(out, (struct named_text){"host.name", host}, arena, err));
    TRY(read_pairs(find(variables, "RESOURCE_ATTRIBUTES"), false, out, arena, err));

    struct variable service = find(variables, "SERVICE_NAME");
    if (service.value && utf8_is_printable(service.value, strlen(service.value)))
        return put(out, (struct named_text){"service.name", service.value}, arena, err);
    if (service.value)
        ignore(&service, "printable UTF-8");
    return ST_OK;
}

enum status telemetry_settings_read(char *const *variables, struct arena *arena,
                                    struct telemetry_settings *out, struct error *err)
{
    *out = (struct telemetry_settings){0};
    if (!is_wanted(variables))
        return ST_OK;

    out->sampling = read_sampling(variables);
    out->delay_ms = read_number(find(variables, "BSP_SCHEDULE_DELAY"), 0, 5000);
    out->export_timeout_ms = read_timeout_ms(find(variables, "BSP_EXPORT_TIMEOUT"), 30000);
    out->max_queue_spans = read_number(find(variables, "BSP_MAX_QUEUE_SIZE"), 1, 2048);
    uint64_t batch_spans = read_number(find(variables, "BSP_MAX_EXPORT_BATCH_SIZE"), 1, 512);
    out->max_batch_spans = MIN(batch_spans, out->max_queue_spans);

    TRY(read_resource(variables, &out->resource, arena, err));
    return read_collector(variables, &out->collector, arena, err);
}
