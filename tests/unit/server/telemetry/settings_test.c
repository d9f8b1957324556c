/* These only read the variables: nothing is sent to the endpoints that they name. */
#include "base/log.h"
#include "base/macros.h"
#include "server/telemetry/settings.h"
#include "tests/unit/harness.h"

#define OTLP "OTEL_EXPORTER_OTLP_"
#define EXPORT "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
#define ON "OTEL_TRACES_EXPORTER=otlp"

static struct telemetry_settings read_settings(const char *const *variables, struct arena *arena)
{
    struct error err;
    struct telemetry_settings settings;
    log_set_level(LOG_LEVEL_ERROR);
    ASSERT_OK(telemetry_settings_read((char *const *)variables, arena, &settings, &err));
    return settings;
}

static const struct {
    const char *url;
    const char *variables[4];
} endpoints[] = {
    {NULL, {NULL}},
    {NULL, {"OTEL_SERVICE_NAME=a", "OTEL_TRACES_SAMPLER=always_on", OTLP "PROTOCOL=grpc"}},
    {NULL, {OTLP "ENDPOINT=", OTLP "METRICS_ENDPOINT=http://a"}},
    {NULL, {OTLP "ENDPOINT=http://a", "OTEL_SDK_DISABLED=TRUE"}},
    {NULL, {OTLP "ENDPOINT=http://a", "OTEL_TRACES_EXPORTER=none"}},
    {NULL, {OTLP "ENDPOINT=http://a", "OTEL_TRACES_EXPORTER=zipkin"}},
    {NULL, {OTLP "ENDPOINT=a:4318", ON}},
    {NULL, {OTLP "ENDPOINT=file:///a", OTLP "PROTOCOL=grpc"}},
    {"http://localhost:4318/v1/traces", {ON}},
    {"http://localhost:4317" EXPORT, {"OTEL_TRACES_EXPORTER=console, OTLP", OTLP "PROTOCOL=grpc"}},
    {"http://a/v1/traces", {OTLP "ENDPOINT=http://a", OTLP "PROTOCOL=http/json"}},
    {"https://a/b/v1/traces", {OTLP "ENDPOINT=https://a/b/"}},
    {"http://b/own/", {OTLP "ENDPOINT=http://a", OTLP "TRACES_ENDPOINT=http://b/own/"}},
    {"http://a" EXPORT, {OTLP "TRACES_ENDPOINT=http://a/", OTLP "TRACES_PROTOCOL=grpc"}},
    {"https://a:1" EXPORT, {OTLP "ENDPOINT=a:1", OTLP "PROTOCOL=grpc"}},
    {"http://a:1" EXPORT, {OTLP "ENDPOINT=a:1", OTLP "PROTOCOL=grpc", OTLP "INSECURE=true"}},
    {"https://a" EXPORT, {OTLP "ENDPOINT=https://a", OTLP "PROTOCOL=grpc", OTLP "INSECURE=true"}},
};

TEST_EACH(spans_go_only_where_they_are_asked_for, COUNT_OF(endpoints))
{
    struct arena arena = {0};
    ck_assert_pstr_eq(read_settings(endpoints[_i].variables, &arena).collector.url,
                      endpoints[_i].url);
    arena_fini(&arena);
}

#define SAMPLER "OTEL_TRACES_SAMPLER"
static const struct {
    bool follows_parent;
    double ratio;
    const char *variables[4];
} samplers[] = {
    {true, 1, {ON}},
    {true, 1, {ON, SAMPLER "=xray"}},
    {true, 0, {ON, SAMPLER "=parentbased_always_off"}},
    {false, 1, {ON, SAMPLER "=Always_On", SAMPLER "_ARG=0.5"}},
    {false, 0.25, {ON, SAMPLER "=traceidratio", SAMPLER "_ARG=0.25"}},
    {true, 0.01, {ON, SAMPLER "=parentbased_traceidratio", SAMPLER "_ARG=1e-2"}},
    {false, 1, {ON, SAMPLER "=traceidratio", SAMPLER "_ARG=nan"}},
    {false, 1, {ON, SAMPLER "=traceidratio", SAMPLER "_ARG=-1"}},
};

TEST_EACH(each_sampler_is_a_ratio_that_a_parent_may_override, COUNT_OF(samplers))
{
    struct arena arena = {0};
    struct trace_sampling sampling = read_settings(samplers[_i].variables, &arena).sampling;
    ck_assert_int_eq(sampling.follows_parent, samplers[_i].follows_parent);
    ck_assert_double_eq(sampling.ratio, samplers[_i].ratio);
    arena_fini(&arena);
}

TEST(a_header_is_decoded_and_cannot_become_two)
{
    const char *variables[] = {
        ON, OTLP "HEADERS= a = b%20c= ,,x=y%0D%0Az:1,no value,a%3Ab=c,=d,e=%", NULL};
    struct arena arena = {0};
    struct named_texts headers = read_settings(variables, &arena).collector.headers;
    ck_assert_uint_eq(headers.count, 1);
    ck_assert_str_eq(headers.items[0].name, "a");
    ck_assert_str_eq(headers.items[0].text, "b c=");
    arena_fini(&arena);
}

TEST(a_wrong_number_gets_its_default_and_a_batch_fits_the_queue)
{
    const char *variables[] = {ON,
                               "OTEL_EXPORTER_OTLP_TIMEOUT=5s",
                               "OTEL_BSP_SCHEDULE_DELAY=-1",
                               "OTEL_BSP_MAX_QUEUE_SIZE=100",
                               "OTEL_BSP_MAX_EXPORT_BATCH_SIZE=0",
                               NULL};
    struct arena arena = {0};
    struct telemetry_settings settings = read_settings(variables, &arena);
    ck_assert_uint_eq(settings.collector.timeout_ms, 10000);
    ck_assert_uint_eq(settings.delay_ms, 5000);
    ck_assert_uint_eq(settings.max_batch_spans, 100);
    arena_fini(&arena);
}
