#include <math.h>

#include "tests/unit/kernels/rig.h"

#define IN(i) (CHAIN_INPUT + (i))
#define NUMBER(i) (CHAIN_NUMBER + (i))
#define RESULT(i) (CHAIN_RESULT + (i))

static const struct program {
    int inputs;
    union op_attrs attrs;
} programs[] = {
    /* x * sigmoid(1.702 x) */
    {1,
     {.chain =
          {{1.702},
           {{FN_MUL, IN(0), NUMBER(0)}, {FN_SIGMOID, RESULT(0), 0}, {FN_MUL, IN(0), RESULT(1)}},
           3}}},
    /* clamp(a * b + c, -1, 2) - d */
    {4,
     {.chain = {{-1, 2},
                {{FN_MUL, IN(0), IN(1)},
                 {FN_ADD, RESULT(0), IN(2)},
                 {FN_MAX, RESULT(1), NUMBER(0)},
                 {FN_MIN, NUMBER(1), RESULT(2)},
                 {FN_SUB, RESULT(3), IN(3)}},
                5}}},
    /* With functions that have no vector form: cos(b) / log(a^2 + 3)^1.5 */
    {2,
     {.chain = {{2, 3, [CHAIN_MAX_NUMBERS - 1] = 1.5},
                {{FN_POW, IN(0), NUMBER(0)},
                 {FN_ADD, RESULT(0), NUMBER(1)},
                 {FN_LOG, RESULT(1), 0},
                 {FN_POW, RESULT(2), NUMBER(CHAIN_MAX_NUMBERS - 1)},
                 {FN_COS, IN(1), 0},
                 {FN_DIV, RESULT(4), RESULT(3)}},
                6}}},
};

static struct call_draft chain_call(struct rig *rig, const struct program *program,
                                    enum dtype dtype, struct shape shape, bool broadcasts)
{
    struct call_draft call = {.attrs = &program->attrs};
    for (int i = 0; i < program->inputs; i++) {
        struct shape own = shape;
        for (int axis = 0; broadcasts && axis < shape.rank; axis++)
            own.dims[axis] = rig_below(rig, 3) ? shape.dims[axis] : 1;
        call.in[i] = rig_input(rig, dtype, own, broadcasts ? rig_spacing(rig) : DENSE, 2);
    }
    call.out[0] = rig_output(rig, dtype, shape, broadcasts ? rig_spacing(rig) : DENSE);
    return call;
}

TEST_EACH(chains_are_right_with_any_broadcast_and_in_place, FLOAT_TYPE_COUNT)
{
    const struct shape shapes[] = {SHAPE(2, 3, 17), SHAPE(1, 1, 1), SHAPE(2, 130, 9),
                                   SHAPE(1, 2, 1100), SHAPE(2, 40, 35)};
    struct rig rig;
    rig_init(&rig, "chain");
    rig.random = (uint64_t)_i;

    for (size_t p = 0; p < COUNT_OF(programs); p++) {
        struct call_draft calls[COUNT_OF(shapes)];
        for (int repeat = 0; repeat < (_i == 0 ? 5 : 1); repeat++) {
            for (size_t i = 0; i < COUNT_OF(shapes); i++)
                calls[i] = chain_call(&rig, &programs[p], float_types[_i], shapes[i], true);
            rig_check(&rig, calls, COUNT_OF(calls));
        }

        calls[0] = chain_call(&rig, &programs[p], float_types[_i], SHAPE(9, 301), false);
        calls[0].out[0] = calls[0].in[0];
        value_set(&calls[0].in[0], 1500, NAN);
        rig_check(&rig, calls, 1);
    }

    if (float_types[_i] != DT_F64)
        rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}

TEST(the_longest_chain_keeps_its_first_result_to_the_end)
{
    struct program program = {2, {.chain = {.code = {{FN_ADD, IN(0), IN(1)}}, CHAIN_MAX_LENGTH}}};
    for (int i = 1; i < CHAIN_MAX_LENGTH; i++)
        program.attrs.chain.code[i] = (struct instruction){
            i % 2 ? FN_ADD : FN_TANH, (uint8_t)RESULT(i - 1), i % 2 ? RESULT(0) : 0};

    struct rig rig;
    rig_init(&rig, "chain");
    struct call_draft call = chain_call(&rig, &program, DT_F32, SHAPE(30, 1000), false);
    rig_check(&rig, &call, 1);
    rig_fini(&rig);
}
