/* describe.h: what a model is and what a request to it costs, on standard output. */
#pragma once

#include "models/binding.h"

/* Its inputs and outputs, how it batches, and each plan's steps and weights. */
void describe_model(const struct model *model, const struct program *program);

/* Its inputs' shapes, and its memory and arithmetic. */
void describe_request(const struct request *request, const struct binding *binding);

/* The echoed prompt of its first choice, and what follows it. */
void describe_continuation(const struct generation *generation);
