/* When a stream keeps a large workspace. The batches are laid out, and not run. */
#include "base/macros.h"
#include "graph/runtime/batch.h"
#include "tests/unit/fake_device.h"
#include "tests/unit/harness.h"

/* So many rows of the hidden layer are a little over what is always kept. */
#define HIDDEN 65536
#define MANY_ROWS 1040

static struct program *compile_wide(const struct device_set *devices)
{
    struct graph *graph = graph_create(NULL);
    struct dims shape = {2, {graph_symbol(graph, "batch"), dim_constant(graph->dims, 2)}};
    struct value *x = graph_input(graph, "x", DT_F32, &shape);
    struct value *up = random_constant(graph, (struct shape){2, {2, HIDDEN}}, 1);
    struct value *down = random_constant(graph, (struct shape){2, {HIDDEN, 2}}, 2);
    x = build_product(graph, &op_matmul, x, up, NULL, FN_TANH);
    return compile_graph(graph, build_product(graph, &op_matmul, x, down, NULL, FN_COPY), devices);
}

/* Returns the size of the workspace that the device computes in. */
static size_t lay_out(struct batch_memory *memory, const struct task *task)
{
    struct error err;
    struct batch batch = {
        .memory = memory,
        .program = task->program,
        .plan = task->program->plans,
        .pieces = &(struct piece){.task = task, .item_count = task->item_count},
        .count = 1,
    };
    ASSERT_OK(batch_evaluate(&batch, &err));
    ASSERT_OK(batch_lay_out(&batch, &err));
    return memory->workspaces[!batch.plan->device->is_host].capacity_bytes;
}

TEST_EACH(a_large_workspace_goes_at_once_on_the_host_and_only_in_the_end_on_a_device, 2)
{
    struct fake_device fake;
    fake_device_init(&fake, 1);
    struct device *host = fake.devices.host;
    struct device *device = _i == 0 ? host : &fake.device;
    struct program *program = compile_wide(&(struct device_set){host, {device}, 1});

    struct arena arena = {0};
    struct task large = random_task(program, &arena, (struct shape){2, {MANY_ROWS, 2}}, 0);
    struct task small = random_task(program, &arena, (struct shape){2, {1, 2}}, 0);
    struct batch_memory memory = batch_memory_for(device, host);
    ck_assert_uint_gt(lay_out(&memory, &large), 256 * MIB);

    int kept = 0;
    while (kept < 100000 && lay_out(&memory, &small) > 256 * MIB)
        kept++;
    ck_assert(device->is_host ? kept == 0 : kept >= 1000 && kept < 100000);

    batch_memory_fini(&memory);
    task_fini(&large);
    task_fini(&small);
    program_release(program);
    arena_fini(&arena);
    fake_device_fini(&fake);
}
