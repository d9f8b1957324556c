/* chains.c: joins elementwise nodes, so that what passes between them never reaches memory.
 *
 * A node takes in the programs of its inputs where it is their only reader and they have its shape,
 * so nothing is computed twice. A chain is packed wherever all its parts were. */
#include <math.h>

#include "graph/compiler/passes/passes.h"

#define NO_REGISTER (-1)

struct chain {
    struct value *inputs[CHAIN_MAX_INPUTS];
    struct chain_attrs attrs;
    int number_count;
};

/* Whether a chain can compute what the node does. */
static bool is_link(const struct node *node)
{
    if (node->op != &op_elementwise)
        return node->op == &op_chain;

    enum function_types types = function_table[node->attrs.kernel.function].types;
    enum dtype dtype = node->out[0]->dtype;
    if (types == TYPES_POWER)
        return dtype_is_float(dtype) && node->in[1]->dtype == dtype;
    return dtype_is_float(dtype) && (types == TYPES_NUMBER || types == TYPES_FLOAT);
}

static bool is_same_number(double a, double b)
{
    return a == b && !signbit(a) == !signbit(b);
}

/* These add something to the chain and return its register, or NO_REGISTER if it does not fit. */

static int add_number(struct chain *chain, double number)
{
    double *numbers = chain->attrs.numbers;
    int at = 0;
    while (at < chain->number_count && !is_same_number(numbers[at], number))
        at++;
    if (at == CHAIN_MAX_NUMBERS)
        return NO_REGISTER;

    numbers[at] = number;
    chain->number_count += at == chain->number_count;
    return CHAIN_NUMBER + at;
}

static int add_operand(struct chain *chain, struct value *value)
{
    double number;
    if (value_is_scalar(value, &number))
        return add_number(chain, number);

    for (int i = 0; i < CHAIN_MAX_INPUTS; i++) {
        if (!chain->inputs[i] || chain->inputs[i] == value) {
            chain->inputs[i] = value;
            return CHAIN_INPUT + i;
        }
    }
    return NO_REGISTER;
}

static int add_instruction(struct chain *chain, enum function function, const int operands[2])
{
    struct chain_attrs *attrs = &chain->attrs;
    if (operands[0] == NO_REGISTER || operands[1] == NO_REGISTER ||
        attrs->length == CHAIN_MAX_LENGTH)
        return NO_REGISTER;

    attrs->code[attrs->length] =
        (struct instruction){(uint8_t)function, (uint8_t)operands[0], (uint8_t)operands[1]};
    return CHAIN_RESULT + attrs->length++;
}

static int add_program(struct chain *chain, const struct node *node)
{
    const struct chain_attrs *own = &node->attrs.kernel.chain;
    int first_result = CHAIN_RESULT + chain->attrs.length;
    int result = 0;

    for (int i = 0; i < own->length && result != NO_REGISTER; i++) {
        const struct instruction *instruction = &own->code[i];
        int operands[2] = {0};
        for (int j = 0; j < function_table[instruction->function].inputs; j++) {
            int from = j == 0 ? instruction->a : instruction->b;
            if (from >= CHAIN_RESULT)
                operands[j] = first_result + from - CHAIN_RESULT;
            else if (from >= CHAIN_NUMBER)
                operands[j] = add_number(chain, own->numbers[from - CHAIN_NUMBER]);
            else
                operands[j] = add_operand(chain, node->in[from - CHAIN_INPUT]);
        }
        result = add_instruction(chain, instruction->function, operands);
    }
    return result;
}

/* Bit i of `joined`: input i is computed in the chain too. */
static int add_link(struct chain *chain, const struct node *node, unsigned joined)
{
    if (node->op == &op_chain)
        return add_program(chain, node);

    int operands[2] = {0};
    for (int i = 0; i < 2 && node->in[i]; i++) {
        if (i == 1 && node->in[1] == node->in[0])
            operands[1] = operands[0];
        else if (joined >> i & 1)
            operands[i] = add_link(chain, node->in[i]->producer, 0);
        else
            operands[i] = add_operand(chain, node->in[i]);
    }
    return add_instruction(chain, node->attrs.kernel.function, operands);
}

static bool can_join(const struct node *node, int input)
{
    const struct value *value = node->in[input];
    int own_uses = node->in[0] == node->in[1] ? 2 : 1;
    return value && value->producer && is_link(value->producer) && value->uses <= own_uses &&
           dims_equal(&value->shape, &node->out[0]->shape);
}

struct value *rule_fuse_chain(struct graph *graph, const struct node *node,
                              const struct node *original)
{
    (void)original;
    if (node->op != &op_elementwise || !is_link(node))
        return NULL;

    /* Both inputs if they fit, or else one. */
    unsigned joinable = (unsigned)can_join(node, 0) | (unsigned)can_join(node, 1) << 1;
    for (unsigned joined = joinable; joined > 0; joined = (joined - 1) & joinable) {
        struct chain chain = {0};
        if (add_link(&chain, node, joined) == NO_REGISTER || chain.attrs.length == 1 ||
            !chain.inputs[0])
            continue;

        /* A number has no rank to give the result. */
        struct value *result = build_chain(graph, chain.inputs, &chain.attrs);
        return dims_equal(&result->shape, &node->out[0]->shape) ? result : NULL;
    }
    return NULL;
}
