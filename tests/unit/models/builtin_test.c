#include "base/macros.h"
#include "graph/runtime/runner.h"
#include "models/binding.h"
#include "models/builtin/plan_cache.h"
#include "tests/unit/fake_device.h"
#include "tests/unit/harness.h"

enum {
    MATMUL,
    OUTER_TANH,
    SOFTMAX,
    ATTENTION,
};

static struct fake_device fake;
static struct model *model;
static struct arena arena;
static struct error err;

static void start(size_t builtin)
{
    fake_device_init(&fake, 1);
    struct model_config config = {.devices = &fake.devices,
                                  .limits = {GIB, .workspace_bytes = GIB}};
    ASSERT_OK(model_create_builtin(builtin_name(builtin), &config, &model, &err));
}

static void finish(void)
{
    model_destroy(model);
    arena_fini(&arena);
    fake_device_fini(&fake);
}

/* Binds a request whose `count` inputs are zeros of one shape. */
static enum status bind_zeros(struct shape shape, size_t count, struct parameter parameter,
                              bool may_block, struct binding *binding)
{
    struct named_tensor *inputs = ARENA_NEW(&arena, struct named_tensor, count);
    float *zeros = ARENA_NEW(&arena, float, (size_t)shape_elements(&shape));
    for (size_t i = 0; i < count; i++)
        inputs[i] =
            (struct named_tensor){model->inputs[i].name, tensor_dense(zeros, DT_F32, &shape)};

    struct request request = {inputs, count, &parameter, .parameter_count = parameter.name != NULL};
    enum stop stop;
    binding_init(binding, model, &request, &arena);
    TRY(binding_proceed(binding, may_block, &stop, &err));
    return stop == STOP_FOR_GRAPH ? ST_OK : ST_WOULD_BLOCK;
}

static struct parameter axis(int64_t number)
{
    return (struct parameter){"axis", PARAMETER_INT, .integer = number};
}

TEST(a_plan_is_compiled_once_for_all_sizes_and_never_without_leave)
{
    start(SOFTMAX);
    struct binding first;
    struct binding second;
    struct binding other;
    ck_assert_int_eq(bind_zeros((struct shape){2, {2, 3}}, 1, axis(1), false, &first),
                     ST_WOULD_BLOCK);
    ASSERT_OK(bind_zeros((struct shape){2, {2, 3}}, 1, axis(1), true, &first));
    ASSERT_OK(bind_zeros((struct shape){2, {9, 50}}, 1, axis(-1), false, &second));
    ASSERT_OK(bind_zeros((struct shape){2, {9, 50}}, 1, axis(0), true, &other));

    ck_assert_ptr_eq(first.tasks->program, second.tasks->program);
    ck_assert_ptr_ne(first.tasks->program, other.tasks->program);
    binding_fini(&first);
    binding_fini(&second);
    binding_fini(&other);
    finish();
}

TEST(the_cache_is_bounded_and_an_evicted_program_outlives_its_tasks)
{
    start(MATMUL);
    struct binding oldest;
    struct shape shape = {2, {2, 2}};
    ASSERT_OK(bind_zeros(shape, 2, (struct parameter){0}, true, &oldest));

    static const char *const layouts[] = {"rrc", "rcr", "rcc", "crr", "crc", "ccr", "ccc"};
    for (size_t i = 0; i < PLAN_CACHE_ENTRIES; i++) {
        int64_t size = 1 + (int64_t)i % 2;
        struct shape other = {2 + (int)(i / 14), {size, size, size, size, size, size, size}};
        struct parameter layout = {"layout", PARAMETER_STRING, .string = layouts[i / 2 % 7]};

        struct binding binding;
        ASSERT_OK(bind_zeros(other, 2, layout, true, &binding));
        binding_fini(&binding);
    }

    struct binding again;
    ck_assert_int_eq(bind_zeros(shape, 2, (struct parameter){0}, false, &again), ST_WOULD_BLOCK);
    ck_assert_uint_eq(atomic_load(&oldest.tasks->program->references), 1);
    binding_fini(&oldest);
    finish();
}

TEST(requests_of_mixed_shapes_are_one_launch)
{
    start(SOFTMAX);
    struct binding bindings[3];
    struct piece pieces[3];
    for (int i = 0; i < 3; i++) {
        ASSERT_OK(bind_zeros((struct shape){2, {i + 1, 10 - i}}, 1, axis(-1), true, &bindings[i]));
        pieces[i] = (struct piece){.task = bindings[i].tasks, .item_count = 1};
    }

    struct runner *runner;
    ASSERT_OK(runner_create(&fake.device, fake.devices.host, &runner, &err));
    runner_run(runner, pieces, 3);
    runner_destroy(runner);

    ck_assert_uint_eq(fake.launch_count, 1);
    ck_assert_uint_eq(fake.log[0].calls, 3);
    for (int i = 0; i < 3; i++) {
        ck_assert_float_eq(*(float *)bindings[i].outputs[0].tensor.data, 1 / (float)(10 - i));
        binding_fini(&bindings[i]);
    }
    finish();
}

/* A step is one launch, whatever the batch holds. */
TEST(attention_is_one_step_for_any_shapes_and_options)
{
    start(ATTENTION);
    struct device_set host = {fake.devices.host, {fake.devices.host}, 1};
    model->config.devices = &host;

    struct binding plain;
    struct binding causal;
    ASSERT_OK(bind_zeros((struct shape){4, {1, 2, 3, 4}}, 3, (struct parameter){0}, true, &plain));
    ASSERT_OK(bind_zeros((struct shape){4, {2, 1, 9, 8}}, 3,
                         (struct parameter){"causal", PARAMETER_BOOL, .boolean = true}, false,
                         &causal));

    ck_assert_ptr_eq(plain.tasks->program, causal.tasks->program);
    ck_assert_uint_eq(plain.tasks->program->plans[0].step_count, 1);
    binding_fini(&plain);
    binding_fini(&causal);
    finish();
}
