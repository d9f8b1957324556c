/* The ops that a decoder's attention is made of: what they refuse, and how they are planned. */
#include "base/macros.h"
#include "graph/ops/paged.h"
#include "graph/ops/rms_norm.h"
#include "graph/ops/rope.h"
#include "tests/unit/fake_device.h"
#include "tests/unit/harness.h"

struct attention_sizes {
    int64_t heads, key_heads, size, scale_size, pairs;
    int64_t cache_heads, cache_size, layer;
    enum dtype cache_type, integer_type;
};

static struct value *tokens_input(struct graph *graph, const char *name, enum dtype dtype,
                                  int64_t width)
{
    struct dims shape = {width > 0 ? 3 : 2,
                         {&dim_one, graph_symbol(graph, "S"), dim_constant(graph->dims, width)}};
    return graph_input(graph, name, dtype, &shape);
}

static struct value *slice_heads(struct graph *graph, struct value *joined, int64_t first,
                                 int64_t count, int64_t size)
{
    struct dim_table *dims = graph->dims;
    struct value *part = build_slice(graph, joined, 2, dim_constant(dims, first * size),
                                     dim_constant(dims, count * size), 1);
    struct dims shape = {
        4, {&dim_one, joined->shape.at[1], dim_constant(dims, count), dim_constant(dims, size)}};
    return build_reshape(graph, part, &shape);
}

static struct value *attend(struct graph *graph, struct attention_sizes s)
{
    struct value *x = tokens_input(graph, "x", DT_F32, 4);
    struct value *angles = tokens_input(graph, "angles", DT_F32, s.pairs);
    struct value *slots = tokens_input(graph, "slots", s.integer_type, 0);
    struct value *positions = tokens_input(graph, "positions", s.integer_type, 0);
    struct value *pages =
        graph_input(graph, "pages", DT_I32, &(struct dims){1, {graph_symbol(graph, "P")}});
    struct dims shape = dims_from_shape(
        graph->dims, &(struct shape){5, {1, 2, s.cache_heads, 2, PAGE_TOKENS * s.cache_size}});
    shape.at[0] = graph_symbol(graph, "pool");
    struct value *cache = graph_state(graph, "cache", s.cache_type, &shape);

    struct shape weight = {2, {4, (s.heads + 2 * s.key_heads) * s.size}};
    struct value *joined =
        build_product(graph, &op_matmul, x, random_constant(graph, weight, 1), NULL, FN_COPY);
    struct value *q = slice_heads(graph, joined, 0, s.heads, s.size);
    struct value *k = slice_heads(graph, joined, s.heads, s.key_heads, s.size);
    struct value *v = slice_heads(graph, joined, s.heads + s.key_heads, s.key_heads, s.size);

    struct value *cosines = build_unary(graph, FN_COS, angles);
    struct value *sines = build_unary(graph, FN_SIN, angles);
    q = build_rms_norm(graph, q, random_constant(graph, (struct shape){1, {s.scale_size}}, 2),
                       1e-6);
    q = build_rope(graph, q, cosines, sines, (struct rope_attrs){0});
    k = build_rope(graph, k, cosines, sines, (struct rope_attrs){0});

    cache = build_cache_write(graph, cache, k, v, slots, s.layer);
    return build_paged_attention(graph, q, cache, pages, positions, NULL,
                                 (struct paged_attrs){1, .layer = s.layer});
}

TEST(norms_and_rotations_run_packed_on_slices_of_a_joined_product)
{
    static const struct {
        const char *label;
        bool is_packed;
    } expected[] = {{"rms_norm", true},
                    {"rope", true},
                    {"rope", true},
                    {"cache_write", false},
                    {"paged_attention", false}};

    struct fake_device fake;
    fake_device_init(&fake, 1);
    struct device *host = fake.devices.host;
    struct graph *graph = graph_create(NULL);
    struct value *y =
        attend(graph, (struct attention_sizes){6, 2, 8, 8, 4, 2, 8, 1, DT_F16, DT_I32});
    struct program *program = compile_graph(graph, y, &(struct device_set){host, {host}, 1});

    /* They are the plan's last steps, with no copy between them. */
    const struct plan *plan = &program->plans[0];
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        const struct step *step = plan->steps[plan->step_count - COUNT_OF(expected) + i];
        ck_assert_str_eq(step->label, expected[i].label);
        ck_assert_str_ne(step->kernel->name, "reference");
        ck_assert_int_eq(step->row_axes > 0, expected[i].is_packed);
    }

    program_release(program);
    fake_device_fini(&fake);
}

static const struct {
    struct attention_sizes sizes;
    const char *message;
} mistakes[] = {
    {{6, 2, 8, 7, 4, 2, 8, 1, DT_F16, DT_I32}, "as long as a row"},
    {{6, 2, 8, 8, 5, 2, 8, 1, DT_F16, DT_I32}, "a pair of elements for each angle"},
    {{6, 2, 8, 8, 4, 3, 8, 1, DT_F16, DT_I32}, "as many heads"},
    {{5, 2, 8, 8, 4, 2, 8, 1, DT_F16, DT_I32}, "a multiple of the key heads"},
    {{6, 2, 8, 8, 4, 2, 9, 1, DT_F16, DT_I32}, "keys and values of that size"},
    {{6, 2, 258, 258, 4, 2, 258, 1, DT_F16, DT_I32}, "1 to 256"},
    {{6, 2, 8, 8, 4, 2, 8, 2, DT_F16, DT_I32}, "must have the layer"},
    {{6, 2, 8, 8, 4, 2, 8, 1, DT_BF16, DT_I32}, "is BF16, but must be FP32"},
    {{6, 2, 8, 8, 4, 2, 8, 1, DT_F16, DT_I64}, "is INT64, but must be INT32"},
};

TEST_EACH(operands_that_do_not_fit_are_refused, COUNT_OF(mistakes))
{
    struct error err;
    struct graph *graph = graph_create(NULL);
    attend(graph, mistakes[_i].sizes);
    ASSERT_FAILS(graph_status(graph, &err), ST_INVALID, mistakes[_i].message);
    graph_destroy(graph);
}
