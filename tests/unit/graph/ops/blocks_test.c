/* The ops that read a block matrix: what they refuse, and how they are planned. */
#include "base/macros.h"
#include "graph/ops/blocks.h"
#include "kernels/blocks/matrix.h"
#include "tests/unit/fake_device.h"
#include "tests/unit/harness.h"

static struct block_weight zero_weight(struct graph *graph, struct block_matrix matrix,
                                       size_t missing_bytes)
{
    size_t size_bytes = block_matrix_bytes(&matrix) - missing_bytes;
    struct blob *blob = blob_create(size_bytes);
    ck_assert(blob);
    memset(blob->data, 0, size_bytes);

    struct value *bytes =
        graph_constant(graph, DT_U8, &(struct shape){1, {(int64_t)size_bytes}}, blob);
    blob_release(&blob);
    return (struct block_weight){matrix, bytes};
}

struct mixture_sizes {
    struct block_matrix router, up, down;
    int64_t rows_per_token;
    size_t missing_bytes;
};

/* Looks tokens up, picks two experts for each, and takes it through both of their matrices. */
static struct value *mix(struct graph *graph, struct mixture_sizes s)
{
    const struct dim *length = graph_symbol(graph, "S");
    struct value *ids = graph_input(graph, "ids", DT_I32, &(struct dims){2, {&dim_one, length}});
    struct block_weight table = zero_weight(graph, (struct block_matrix){9, 64, BLOCK_F16, 1}, 0);
    struct value *x = build_block_gather(graph, table, ids);

    struct value *scores =
        build_block_linear(graph, x, zero_weight(graph, s.router, s.missing_bytes), NULL);
    struct value *choices = build_top_k(graph, scores, dim_constant(graph->dims, 2),
                                        (struct top_k_attrs){2, .picks_largest = true});

    struct dims rows = {4, {&dim_one, length, &dim_one, dim_constant(graph->dims, 64)}};
    x = build_reshape(graph, x, &rows);
    rows.at[2] = dim_constant(graph->dims, s.rows_per_token);
    x = build_block_experts(graph, build_expand(graph, x, &rows), zero_weight(graph, s.up, 0),
                            choices);
    return build_block_experts(graph, x, zero_weight(graph, s.down, 0), choices);
}

/* clang-format off */
#define ROUTER {5, 64, BLOCK_Q8_0, 1}
#define UP {256, 64, BLOCK_Q5_0, 5}
#define DOWN {64, 256, BLOCK_Q4_K, 5}
/* clang-format on */

TEST(products_run_packed_and_count_the_weights_that_a_token_meets)
{
    struct fake_device fake;
    fake_device_init(&fake, 1);
    struct device *host = fake.devices.host;
    struct graph *graph = graph_create(NULL);
    struct value *y = mix(graph, (struct mixture_sizes){ROUTER, UP, DOWN, 1, 0});
    struct program *program = compile_graph(graph, y, &(struct device_set){host, {host}, 1});

    int block_steps = 0;
    const struct plan *plan = &program->plans[0];
    for (size_t i = 0; i < plan->step_count; i++) {
        const struct step *step = plan->steps[i];
        if (strncmp(step->label, "block_", strlen("block_")) != 0)
            continue;
        ck_assert_str_ne(step->kernel->name, "reference");
        ck_assert_int_eq(step->row_axes > 0, strcmp(step->label, "block_gather") != 0);
        block_steps++;
    }
    ck_assert_int_eq(block_steps, 4);
    ck_assert_int_eq(program->token_flops, 2 * (5 * 64 + 2 * 256 * 64 + 2 * 64 * 256));

    program_release(program);
    fake_device_fini(&fake);
}

static const struct {
    struct mixture_sizes sizes;
    const char *message;
} mistakes[] = {
    {{ROUTER, UP, DOWN, 1, 1}, "must be a UINT8 constant of 1088 bytes"},
    {{{5, 96, BLOCK_Q8_0, 1}, UP, DOWN, 1, 0}, "must be equally long"},
    {{{5, 64, BLOCK_Q8_0, 2}, UP, DOWN, 1, 0}, "as 2 of 5 by 64 weights of Q8_0"},
    {{ROUTER, UP, {64, 300, BLOCK_Q4_K, 5}, 1, 0}, "as 5 of 64 by 300 weights of Q4_K"},
    {{ROUTER, UP, DOWN, 3, 0}, "must be [..,T,K] or [..,1,K]"},
};

TEST_EACH(a_matrix_or_rows_that_do_not_fit_are_refused, COUNT_OF(mistakes))
{
    struct error err;
    struct graph *graph = graph_create(NULL);
    mix(graph, mistakes[_i].sizes);
    ASSERT_FAILS(graph_status(graph, &err), ST_INVALID, mistakes[_i].message);
    graph_destroy(graph);
}
