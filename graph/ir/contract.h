/* contract.h: what a graph takes and gives, and all that a request must satisfy to run on it.
 *
 * Shape inference leaves a guard wherever it cannot prove that shapes fit. A request that passes
 * contract_check() therefore fits every op, and kernels need not look. A guard on a late size is
 * checked once that is known.
 *
 * A contract grows while its graph is built and compiled, and is constant afterwards. */
#pragma once

#include "graph/ir/view.h"

/* An input or an output. An input's dims are constants or symbols. */
struct terminal {
    const char *name;
    enum dtype dtype;
    struct dims shape;
    const struct dim **elements; /* of an input that could be a shape: a symbol for each */
    const struct dim *presence;  /* of an input that may be left out: a symbol, 1 or 0 */
};

/* Worded as "NODE: A is [..] and B is [..]; RULE". */
struct guard {
    const struct dim *holds; /* 1 or 0 */
    const char *node;
    struct terminal operands[2]; /* the second may have no name */
    const char *rule;
};

struct contract {
    struct arena arena;
    struct dim_table dims;
    struct terminal *inputs, *outputs;
    size_t input_count, output_count;
    struct guard *guards;
    size_t guard_count;
};

/* NULL if memory runs out. */
struct contract *contract_create(void);
void contract_destroy(struct contract *contract);

/* Checks the inputs, given in the contract's order, and fills in `values` for its dims. The
 * sizes that only absent inputs have are 0. */
MUST_CHECK enum status contract_check(const struct contract *contract, const struct tensor *inputs,
                                      int64_t *values, struct error *err);

/* Saturates. */
int64_t terminal_bytes(const struct terminal *terminal, const int64_t *values);

/* Words a guard that does not hold. With no `values`, sizes go by their names. */
MUST_CHECK enum status guard_fail(const struct guard *guard, const int64_t *values,
                                  struct error *err);
