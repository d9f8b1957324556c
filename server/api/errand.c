#include "server/api/errand.h"

#include "server/api/reply.h"

static struct errand *create(const struct api_call *call, errand_fn *run, struct arena *arena)
{
    struct errand *errand = ARENA_NEW(&call->exchange->spare, struct errand, 1);
    if (!errand) {
        reply_error(call->exchange, CODE_UNAVAILABLE, "out of memory");
        return NULL;
    }

    errand->call = *call;
    errand->reply.arena = arena;
    errand->reply_type = "application/json";
    errand->run = run;
    if (call->served)
        served_retain(call->served);
    return errand;
}

static void answer(struct errand *errand, enum status status, const struct error *failure)
{
    struct error err;
    if (status == ST_OK) {
        status = buffer_status(&errand->reply, &err);
        failure = &err;
    }

    struct reply reply = {CODE_OK, {{"Content-Type", errand->reply_type}}, .body = &errand->reply};
    if (status == ST_OK)
        exchange_reply(errand->call.exchange, &reply);
    else
        reply_error(errand->call.exchange, status_http(status), failure->text);
}

static void after_change(struct change *change)
{
    struct errand *errand = change->context;
    if (change->status == ST_OK && errand->after_change)
        change->status = errand->after_change(errand, &change->error);
    answer(errand, change->status, &change->error);
}

static void conclude(struct errand *errand, enum status status, const struct error *err)
{
    served_release(errand->call.served);
    if (status == ST_OK && errand->change.run)
        api_submit_change(errand->call.api, errand->call.exchange, &errand->change, after_change,
                          errand);
    else
        answer(errand, status, err);
}

void errand_run(const struct api_call *call, errand_fn *run)
{
    struct errand *errand = create(call, run, &call->exchange->spare);
    struct error err;
    if (errand)
        conclude(errand, run(errand, &err), &err);
}

/* Off the loop, an errand is an inference that ends with decoding. */

static enum status decode(struct inference *inference, struct error *err)
{
    struct errand *errand = CONTAINER_OF(inference, struct errand, inference);
    TRY(api_inflate(errand->call.api, errand->call.exchange, err));
    return errand->run(errand, err);
}

static void finish(struct inference *inference, enum status status, const struct error *err)
{
    conclude(CONTAINER_OF(inference, struct errand, inference), status, err);
}

void errand_run_off_loop(const struct api_call *call, errand_fn *run)
{
    static const struct inference_ops ops = {.decode = decode, .finish = finish};
    struct errand *errand = create(call, run, &call->exchange->arena);
    if (!errand)
        return;

    errand->inference.ops = &ops;
    errand->inference.decoding_ns = UNBOUNDED_NS;
    api_start_inference(&(struct api_call){.api = call->api, .exchange = call->exchange},
                        &errand->inference);
}
