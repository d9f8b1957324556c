#include "server/catalog/policy.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/macros.h"
#include "models/stages/parameters.h"

#define KIND(name) INFERENCE__MODEL_INSTANCE_GROUP__KIND__KIND_##name

#define STRATEGY(name) INFERENCE__MODEL_SEQUENCE_BATCHING__STRATEGY_CHOICE_##name

/* With no levels configured, a request can ask to go before the others, or after them. */
#define USUAL_PRIORITY 2

/* Over thirty years, so that sums of times cannot overflow. */
#define LONGEST_US (UINT64_C(1) << 50)

static uint64_t ns_from_us(uint64_t us)
{
    return MIN(us, LONGEST_US) * NS_PER_US;
}

/* Placement */

struct placer {
    const struct config *config;
    const struct serving *serving;
    const char *model_name;
    struct queue_policy *policy;
};

static void add_streams(const struct placer *placer, struct device *device, int count)
{
    struct device_set *set = &placer->policy->devices;
    size_t place = 0;
    while (place < set->count && set->serving[place] != device)
        place++;
    if (place == MAX_DEVICES)
        return;

    int most = device->is_host ? placer->serving->cpu_threads : MAX_STREAMS;
    int *streams = &placer->policy->streams[place];
    *streams += count > 0 ? MIN(count, most) : device->stream_count;
    *streams = MIN(*streams, most);
    set->serving[place] = device;
    set->count = MAX(set->count, place + 1);
}

/* The serving GPU with this number, or with -1 any, from place `*next` on. */
static struct device *next_gpu(const struct device_set *set, int32_t number, size_t *next)
{
    while (*next < set->count) {
        struct device *device = set->serving[(*next)++];
        const char *colon = strchr(device->name, ':');
        if (colon && (number < 0 || strtol(colon + 1, NULL, 10) == number))
            return device;
    }
    return NULL;
}

static enum status place_group(const struct placer *placer,
                               const Inference__ModelInstanceGroup *group, struct error *err)
{
    const struct device_set *set = placer->serving->config.devices;
    if (group->count < 0)
        return config_refuse(placer->config, &group->count, err, "count is below 0");

    bool has_gpu = next_gpu(set, -1, &(size_t){0});
    if (group->kind == KIND(GPU) && !has_gpu)
        log_warning("model '%s' asks for KIND_GPU, but no GPU is in use; it runs on the CPU",
                    placer->model_name);
    if (group->kind == KIND(CPU) || !has_gpu) {
        add_streams(placer, set->host, group->count);
        return ST_OK;
    }

    struct device *device;
    for (size_t next = 0; group->n_gpus == 0 && (device = next_gpu(set, -1, &next));)
        add_streams(placer, device, group->count);
    for (size_t i = 0; i < group->n_gpus; i++) {
        if (group->gpus[i] < 0 || !(device = next_gpu(set, group->gpus[i], &(size_t){0})))
            return config_refuse(placer->config, &group->gpus, err,
                                 "GPU %d is not one that tensord uses (--device)", group->gpus[i]);
        add_streams(placer, device, group->count);
    }
    return ST_OK;
}

/* On a GPU, Triton may serve another file than the usual one. */
static enum status check_gpu_files(const struct config *config, const struct device_set *devices,
                                   struct error *err)
{
    const Inference__ModelConfig *message = &config->message;
    if (!next_gpu(devices, -1, &(size_t){0}))
        return ST_OK;

    for (size_t i = 0; i < message->n_cc_model_filenames; i++)
        if (strcmp(message->cc_model_filenames[i]->value, config_model_file(config)) != 0)
            return config_refuse(config, &message->cc_model_filenames, err,
                                 "cc_model_filenames: tensord serves one file on every device; "
                                 "name it in default_model_filename instead");
    return ST_OK;
}

static void wait_for_batches(struct queue_policy *policy, uint64_t delay_us,
                             const int32_t *preferred_sizes, size_t count)
{
    policy->max_delay_ns = ns_from_us(delay_us);
    for (size_t i = 0; i < count; i++)
        if (i == 0 || preferred_sizes[i] < policy->enough_items)
            policy->enough_items = preferred_sizes[i];
}

/* A sequence needs no slot, since its state travels with its request. So the strategies differ only
 * in how they fill a batch. */
static void batch_sequences(const Inference__ModelSequenceBatching *batching,
                            struct queue_policy *policy)
{
    if (batching->strategy_choice_case == STRATEGY(DIRECT)) {
        double share = fmin(fmax(batching->direct->minimum_slot_utilization, 0), 1);
        policy->enough_items = (int64_t)ceilf((float)share * (float)policy->max_batch_items);
        if (policy->enough_items > 0)
            policy->max_delay_ns = ns_from_us(batching->direct->max_queue_delay_microseconds);
    }

    if (batching->strategy_choice_case == STRATEGY(OLDEST)) {
        const Inference__ModelSequenceBatching__StrategyOldest *oldest = batching->oldest;
        if (oldest->max_candidate_sequences > 0)
            policy->max_batch_items = MIN(policy->max_batch_items, oldest->max_candidate_sequences);
        wait_for_batches(policy, oldest->max_queue_delay_microseconds, oldest->preferred_batch_size,
                         oldest->n_preferred_batch_size);
    }
}

enum status policy_for_queue(const struct config *config, const struct serving *serving,
                             const struct served_spec *spec, struct queue_policy *out,
                             struct error *err)
{
    const Inference__ModelConfig *message = &config->message;
    const struct device_set *usual = serving->config.devices;
    const struct model_limits *limits = &spec->recipe->options.limits;
    *out = (struct queue_policy){
        .devices = spec->recipe->devices,
        .max_batch_items = message->max_batch_size,
        .max_queue_requests = limits->queue_requests,
        .max_queue_ns = limits->queue_ms * NS_PER_MS,
        .max_batch_tokens = (int64_t)limits->batch_tokens,
        .max_item_cost = (int64_t)limits->item_flops,
    };

    struct placer placer = {config, serving, spec->name, out};
    for (size_t i = 0; i < message->n_instance_group && spec->recipe->devices.count == 0; i++)
        if (!message->instance_group[i]->passive)
            TRY(place_group(&placer, message->instance_group[i], err));
    if (out->devices.count == 0)
        out->devices = *usual;
    TRY(check_gpu_files(config, &out->devices, err));

    const Inference__ModelDynamicBatching *batching = message->dynamic_batching;
    if (batching)
        wait_for_batches(out, batching->max_queue_delay_microseconds,
                         batching->preferred_batch_size, batching->n_preferred_batch_size);
    if (message->sequence_batching)
        batch_sequences(message->sequence_batching, out);
    return ST_OK;
}

/* Jobs */

static uint64_t settle_priority(const Inference__ModelDynamicBatching *batching, uint64_t asked)
{
    if (!batching || batching->priority_levels == 0)
        return asked > 0 ? asked : USUAL_PRIORITY;
    return asked > 0 && asked <= batching->priority_levels ? asked
                                                           : batching->default_priority_level;
}

static const Inference__ModelQueuePolicy *rules_for(const Inference__ModelDynamicBatching *batching,
                                                    uint64_t priority)
{
    if (!batching)
        return NULL;

    for (size_t i = 0; i < batching->n_priority_queue_policy; i++)
        if (batching->priority_queue_policy[i]->key == priority)
            return batching->priority_queue_policy[i]->value;
    return batching->default_queue_policy;
}

/* 0 is none. A request may only shorten a configured time-out, and only if that is allowed. */
static uint64_t settle_timeout_us(const Inference__ModelQueuePolicy *rules, uint64_t asked_us)
{
    if (!rules)
        return asked_us;
    if (rules->timeout_action == INFERENCE__MODEL_QUEUE_POLICY__TIMEOUT_ACTION__DELAY)
        return 0;

    uint64_t usual_us = rules->default_timeout_microseconds;
    bool is_shorter = asked_us > 0 && (usual_us == 0 || asked_us < usual_us);
    return rules->allow_timeout_override && is_shorter ? asked_us : usual_us;
}

enum status policy_for_job(const struct config *config, const struct request *request,
                           struct job *job, struct error *err)
{
    uint64_t priority = 0, timeout_us = 0;
    TRY(parameter_uint(request, "priority", &priority, err));
    TRY(parameter_uint(request, "timeout", &timeout_us, err));

    const Inference__ModelDynamicBatching *batching = config->message.dynamic_batching;
    job->priority = settle_priority(batching, priority);
    const Inference__ModelQueuePolicy *rules = rules_for(batching, job->priority);
    job->max_peers = rules ? rules->max_queue_size : 0;

    timeout_us = settle_timeout_us(rules, timeout_us);
    if (timeout_us > 0) {
        uint64_t deadline_ns = clock_now_ns() + ns_from_us(timeout_us);
        job->deadline_ns = job->deadline_ns ? MIN(job->deadline_ns, deadline_ns) : deadline_ns;
    }
    return ST_OK;
}
