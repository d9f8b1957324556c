/* Loads a model and serves a request, again and again, with a different call failing each time.
 *
 * A run must end in an error that names the cause, or else in the right reply, and hold on to
 * nothing. With TENSORD_FULL_TESTS set every call gets its turn, and otherwise an even sample. */
#include <dirent.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/macros.h"
#include "models/text/model.h"
#include "tests/unit/fake_device.h"
#include "tests/unit/faults/fault.h"
#include "tests/unit/faults/run.h"
#include "tests/unit/harness.h"

#define SAMPLED_CALLS 60
#define DEVICE_FAULT "the device has failed"

#define CHECKPOINT(name) "tests/fixtures/checkpoints/" name
#define INPUT(name, datatype, shape, data)                                               \
    "{\"inputs\":[{\"name\":\"" name "\",\"datatype\":\"" datatype "\",\"shape\":" shape \
    ",\"data\":" data "}]}"
#define TEXTS INPUT("text", "BYTES", "[2]", "[\"The caf\\u00e9 <s>is open.\",\"a\"]")

static const struct scenario scenarios[] = {
    {model_load_onnx, "tests/fuzz/seeds/onnx/dense",
     INPUT("x", "FP32", "[2,2]", "[0.1,-0.2,0.3,0]")},
    {model_load_onnx, "tests/fuzz/seeds/onnx/calls", INPUT("x", "FP32", "[2,2]", "[1,-2,3,0]")},
    {model_load_onnx, "tests/fuzz/seeds/onnx/loops", INPUT("x", "FP32", "[2,2]", "[1,-2,3,0]")},
    {model_load_checkpoint, CHECKPOINT("bert-embedder"), TEXTS},
    {model_load_checkpoint, CHECKPOINT("llama-sharded-bf16"), TEXTS},
    {model_load_checkpoint, "tests/fixtures/generators/t5", GENERATION_REQUEST},
    {model_load_gguf, "tests/fuzz/seeds/decoder/experts", GENERATION_REQUEST},
};

static struct fake_device fake;

static int count_descriptors(void)
{
    int count = 0;
    DIR *folder = opendir("/proc/self/fd");
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static void try_fault(const struct run *healthy, struct injection fault)
{
    const char *cause = fault.kind == FAULT_DEVICE ? DEVICE_FAULT : "out of memory";
    int descriptors = count_descriptors();

    struct run run = {.scenario = healthy->scenario, .devices = healthy->devices};
    fault_arm(fault);
    enum status status = load_and_serve(&run);
    fault_disarm();

    if (status == ST_OK)
        ck_assert_msg(strcmp(run.reply, healthy->reply) == 0, "call %zu: the reply is %s",
                      fault.number, run.reply);
    else
        ck_assert_msg(strstr(run.err.text, cause), "call %zu: %s", fault.number, run.err.text);
    ck_assert_msg(allocator_live_blocks() == 0 && fake.allocations == 0, "call %zu: memory leaks",
                  fault.number);
    ck_assert_int_eq(count_descriptors(), descriptors);
}

static void try_faults(size_t scenario, const struct device_set *devices, enum fault_kind kind)
{
    log_set_level(LOG_LEVEL_ERROR);
    allocator_include_jansson();

    struct run healthy = {.scenario = &scenarios[scenario], .devices = devices};
    fault_arm((struct injection){.kind = kind});
    enum status status = load_and_serve(&healthy);
    size_t call_count = fault_disarm();
    ck_assert_msg(status == ST_OK, "%s", healthy.err.text);
    ck_assert_uint_gt(call_count, 0);

    size_t stride = getenv("TENSORD_FULL_TESTS") ? 1 : DIV_CEIL(call_count, SAMPLED_CALLS);
    for (size_t number = 1; number <= call_count; number += stride) {
        try_fault(&healthy, (struct injection){kind, number, .is_lasting = false});
        try_fault(&healthy, (struct injection){kind, number, .is_lasting = true});
    }
}

TEST_EACH(any_allocation_may_fail, COUNT_OF(scenarios))
{
    fake_device_init(&fake, 1);
    struct device_set host = {fake.devices.host, {fake.devices.host}, 1};
    try_faults((size_t)_i, &host, FAULT_ALLOCATION);
    fake_device_fini(&fake);
}

TEST(any_allocation_may_fail_with_an_accelerator)
{
    fake_device_init(&fake, 1);
    try_faults(0, &fake.devices, FAULT_ALLOCATION);
    fake_device_fini(&fake);
}

static enum status strike_device(struct error *err)
{
    return fault_strikes(FAULT_DEVICE) ? fail(err, ST_INTERNAL, DEVICE_FAULT) : ST_OK;
}

TEST_EACH(any_device_call_may_fail, COUNT_OF(scenarios))
{
    fake_device_init(&fake, 1);
    fake.check_call = strike_device;
    try_faults((size_t)_i, &fake.devices, FAULT_DEVICE);
    fake_device_fini(&fake);
}
