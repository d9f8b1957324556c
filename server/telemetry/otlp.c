#include "config.h"

#include "server/telemetry/otlp.h"

#include <assert.h>
#include <endian.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/macros.h"
#include "formats/protobuf.h"
#include "proto/otlp.pb-c.h"

#define MAX_ATTRIBUTES 16
#define MAX_RESPONSE_FIELDS 64

/* In a span's flags, above those of its trace. */
#define KNOWS_IF_PARENT_IS_REMOTE 0x100
#define PARENT_IS_REMOTE 0x200

/* protobuf-c takes no const, and changes nothing. */
#define UNCONST(text) ((char *)(text))

#define STATUS_NAME(name, http, grpc) [ST_##name] = #name,
static const char *const status_names[] = {STATUS_LIST(STATUS_NAME)};

/* A span with all that it points to, until it is packed. */
struct span_draft {
    Otlp__Span span;
    uint64_t trace_id[2], span_id, parent_id; /* big-endian */
    Otlp__Attribute *list[MAX_ATTRIBUTES], attributes[MAX_ATTRIBUTES];
    Otlp__Value values[MAX_ATTRIBUTES];
};

struct span_packer {
    struct arena *arena;
    uint64_t epoch_ns; /* the Unix time at which our clock read 0 */
    Otlp__ScopeSpans packed;
};

/* Attributes */

static Otlp__Value *add_attribute(struct span_draft *draft, const char *key,
                                  Otlp__Value__KindCase kind)
{
    size_t i = draft->span.n_attributes++;
    assert(i < MAX_ATTRIBUTES);
    draft->values[i] = (Otlp__Value)OTLP__VALUE__INIT;
    draft->values[i].kind_case = kind;
    draft->attributes[i] = (Otlp__Attribute)OTLP__ATTRIBUTE__INIT;
    draft->attributes[i].key = UNCONST(key);
    draft->attributes[i].value = &draft->values[i];
    draft->list[i] = &draft->attributes[i];
    return &draft->values[i];
}

/* Unless it is empty. */
static void add_text(struct span_draft *draft, const char *key, const char *text)
{
    if (*text)
        add_attribute(draft, key, OTLP__VALUE__KIND_TEXT)->text = UNCONST(text);
}

static void add_integer(struct span_draft *draft, const char *key, int64_t value)
{
    add_attribute(draft, key, OTLP__VALUE__KIND_INTEGER)->integer = value;
}

/* Unless it is 0. */
static void add_count(struct span_draft *draft, const char *key, uint64_t count)
{
    if (count > 0)
        add_integer(draft, key, (int64_t)count);
}

static void add_seconds(struct span_draft *draft, const char *key, uint64_t duration_ns)
{
    add_attribute(draft, key, OTLP__VALUE__KIND_REAL)->real = (double)duration_ns / NS_PER_SECOND;
}

/* Spans */

static void draft_init(struct span_draft *draft, const struct request_trace *trace,
                       const char *name, uint64_t span_id, uint64_t parent_id)
{
    draft->trace_id[0] = htobe64(trace->context.trace_high);
    draft->trace_id[1] = htobe64(trace->context.trace_low);
    draft->span_id = htobe64(span_id);
    draft->parent_id = htobe64(parent_id);

    Otlp__Span *span = &draft->span;
    otlp__span__init(span);
    span->trace_id = (ProtobufCBinaryData){sizeof draft->trace_id, (uint8_t *)draft->trace_id};
    span->span_id = (ProtobufCBinaryData){sizeof span_id, (uint8_t *)&draft->span_id};
    if (parent_id != 0)
        span->parent_span_id = (ProtobufCBinaryData){sizeof span_id, (uint8_t *)&draft->parent_id};
    span->trace_state = UNCONST(trace->state);
    span->name = UNCONST(name);
    span->kind = OTLP__SPAN__KIND__INTERNAL;
    span->flags = trace->context.flags | KNOWS_IF_PARENT_IS_REMOTE;
    span->attributes = draft->list;
}

static enum status pack(struct span_packer *packer, Otlp__Span *span, uint64_t start_ns,
                        uint64_t end_ns, struct error *err)
{
    span->start_time_unix_nano = packer->epoch_ns + start_ns;
    span->end_time_unix_nano = packer->epoch_ns + end_ns;
    uint8_t *bytes = arena_alloc(packer->arena, otlp__span__get_packed_size(span));
    if (!bytes)
        return arena_fail(packer->arena, err);

    packer->packed.spans[packer->packed.n_spans++] =
        (ProtobufCBinaryData){otlp__span__pack(span, bytes), bytes};
    return ST_OK;
}

/* Of a route for HTTP, "POST /embed". For gRPC, "inference.GRPCInferenceService/ModelInfer". */
static void describe_call(struct span_draft *draft, const struct request_trace *trace, char *name,
                          size_t name_bytes)
{
    if (trace->method) {
        snprintf(name, name_bytes, "%s %s", trace->method, trace->route);
        add_text(draft, "http.request.method", trace->method);
        add_text(draft, "http.route", trace->route);
        add_integer(draft, "http.response.status_code", trace->code);
    } else {
        snprintf(name, name_bytes, "%s", trace->route + 1);
        add_text(draft, "rpc.system", "grpc");
        add_text(draft, "rpc.method", strrchr(trace->route, '/') + 1);
        add_integer(draft, "rpc.grpc.status_code", trace->code);
    }
}

static enum status pack_request(struct span_packer *packer, struct request_trace *trace,
                                struct error *err)
{
    char name[128] = "";
    struct span_draft draft;
    draft_init(&draft, trace, name, trace->span_id, trace->context.parent_id);
    draft.span.kind = OTLP__SPAN__KIND__SERVER;
    draft.span.flags |= trace->context.parent_id != 0 ? PARENT_IS_REMOTE : 0;
    describe_call(&draft, trace, name, sizeof name);

    protobuf_mend_string(trace->model);
    add_text(&draft, "tensord.request_id", trace->request_id);
    add_text(&draft, "gen_ai.request.model", trace->model);
    add_text(&draft, "tensord.model_version", trace->version);
    add_count(&draft, "gen_ai.usage.input_tokens", trace->input_tokens);
    add_count(&draft, "gen_ai.usage.cache_read.input_tokens", trace->cached_tokens);
    add_count(&draft, "gen_ai.usage.output_tokens", trace->output_tokens);
    add_count(&draft, "tensord.omitted_spans", trace->omitted_count);
    if (trace->first_piece_ns != 0)
        add_seconds(&draft, "gen_ai.response.time_to_first_chunk",
                    trace->first_piece_ns - trace->start_ns);
    if (trace->outcome != ST_OK)
        add_text(&draft, "tensord.failure", status_names[trace->outcome]);

    /* A client's mistake is no error of a server's span. */
    int http_code = MAX(trace->method ? trace->code : 0, status_http(trace->outcome));
    char error_type[16];
    Otlp__Status error = OTLP__STATUS__INIT;
    if (http_code >= status_http(ST_INTERNAL)) {
        snprintf(error_type, sizeof error_type, "%d", http_code);
        add_text(&draft, "error.type", error_type);
        error.code = OTLP__STATUS__CODE__ERROR;
        draft.span.status = &error;
    }
    return pack(packer, &draft.span, trace->start_ns, trace->end_ns, err);
}

static void describe_work(struct span_draft *draft, struct traced_span *span)
{
    if (*span->batch.device) {
        add_text(draft, "tensord.device", span->batch.device);
        add_integer(draft, "tensord.stream", span->batch.stream);
        add_integer(draft, "tensord.batch_items", span->batch.items);
        add_integer(draft, "tensord.own_items", span->batch.own_items);
    }

    protobuf_mend_string(span->model);
    add_text(draft, "tensord.model", span->model);
    if (span->batch_count > 0) {
        add_count(draft, "tensord.batches", span->batch_count);
        add_seconds(draft, "tensord.batch_seconds", span->busy_ns);
    }
}

static enum status pack_trace(struct span_packer *packer, struct request_trace *trace,
                              struct error *err)
{
    TRY(pack_request(packer, trace, err));

    /* The request's id is random and odd, so these are distinct, and none is 0. */
    uint64_t id = trace->span_id, outer_id = id;
    for (struct traced_span *span = trace->spans; span < trace->spans + trace->span_count; span++) {
        struct span_draft draft;
        id += 2;
        draft_init(&draft, trace, span->name, id, span->is_nested ? outer_id : trace->span_id);
        outer_id = span->is_nested ? outer_id : id;
        describe_work(&draft, span);
        TRY(pack(packer, &draft.span, span->start_ns, span->end_ns, err));
    }
    return ST_OK;
}

/* Messages */

static enum status make_resource(const struct named_texts *texts, struct arena *arena,
                                 Otlp__Resource *out, struct error *err)
{
    Otlp__Attribute *attributes = ARENA_NEW(arena, Otlp__Attribute, texts->count);
    Otlp__Value *values = ARENA_NEW(arena, Otlp__Value, texts->count);
    otlp__resource__init(out);
    out->attributes = ARENA_NEW(arena, Otlp__Attribute *, texts->count);
    if (!attributes || !values || !out->attributes)
        return arena_fail(arena, err);

    for (size_t i = 0; i < texts->count; i++) {
        otlp__value__init(&values[i]);
        values[i].kind_case = OTLP__VALUE__KIND_TEXT;
        values[i].text = UNCONST(texts->items[i].text);
        otlp__attribute__init(&attributes[i]);
        attributes[i].key = UNCONST(texts->items[i].name);
        attributes[i].value = &values[i];
        out->attributes[out->n_attributes++] = &attributes[i];
    }
    return ST_OK;
}

static uint64_t read_epoch_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec - clock_now_ns();
}

enum status otlp_write_request(struct buffer *out, const struct named_texts *resource,
                               struct request_trace *traces, struct error *err)
{
    size_t span_count = 0;
    for (const struct request_trace *trace = traces; trace; trace = trace->next)
        span_count += 1 + trace->span_count;

    struct span_packer packer = {out->arena, read_epoch_ns(), OTLP__SCOPE_SPANS__INIT};
    if (!(packer.packed.spans = ARENA_NEW(out->arena, ProtobufCBinaryData, span_count)))
        return arena_fail(out->arena, err);
    for (struct request_trace *trace = traces; trace; trace = trace->next)
        TRY(pack_trace(&packer, trace, err));

    Otlp__Scope scope = OTLP__SCOPE__INIT;
    scope.name = UNCONST(PACKAGE_NAME);
    scope.version = UNCONST(PACKAGE_VERSION);
    packer.packed.scope = &scope;

    Otlp__Resource described;
    TRY(make_resource(resource, out->arena, &described, err));
    Otlp__ResourceSpans all = OTLP__RESOURCE_SPANS__INIT;
    all.resource = &described;
    all.scope_spans = &packer.packed;

    Otlp__ExportRequest request = OTLP__EXPORT_REQUEST__INIT;
    request.resource_spans = &all;
    protobuf_write(out, &request.base);
    return buffer_status(out, err);
}

uint64_t otlp_count_rejected(struct text response, struct arena *arena)
{
    const ProtobufCMessageDescriptor *type = &otlp__export_response__descriptor;
    struct error err;
    void *message;
    if (protobuf_scan(type, response, MAX_RESPONSE_FIELDS, &err) != ST_OK ||
        protobuf_unpack(type, response, arena, &message, &err) != ST_OK)
        return 0;

    const Otlp__PartialSuccess *partial = ((Otlp__ExportResponse *)message)->partial_success;
    return partial ? (uint64_t)MAX(partial->rejected_spans, 0) : 0;
}
