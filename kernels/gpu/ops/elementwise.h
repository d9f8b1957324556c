/* elementwise.h: elementwise, chain and range on a GPU. */
#pragma once

#include "kernels/gpu/formula.h"

/* A cast moves four elements at a time, which are a vector in f32. */
#define CAST_WIDTH 4

/* A thread of a formula fetches so many units, from two inputs or from four. */
#define FORMULA_UNITS 8

struct gpu_elementwise_args {
    enum function function;
};

struct gpu_chain_args {
    struct chain_attrs chain;
    unsigned lasting_results; /* bit i: result i is read more than two steps later */
};

struct gpu_formula_args {
    enum gpu_formula formula;
};

DECLARE_PROGRAM(cast_program);
DECLARE_PROGRAM(chain_program);
DECLARE_PROGRAM(elementwise_program);
DECLARE_PROGRAM(formula_program);
DECLARE_PROGRAM(range_program);

bool accepts_copy(const struct call *signature);
bool accepts_arithmetic(const struct call *signature);
enum status run_copy(const struct launch *launch, struct error *err);
enum status run_arithmetic(const struct launch *launch, struct error *err);
enum status run_elementwise(const struct launch *launch, struct error *err);
enum status run_chain(const struct launch *launch, struct error *err);
enum status run_range(const struct launch *launch, struct error *err);
