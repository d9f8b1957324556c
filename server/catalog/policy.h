/* policy.h: what a model's configuration and a request's parameters mean to the scheduler. */
#pragma once

#include "server/catalog/served.h"

/* Reads instance_group, and how dynamic_batching or sequence_batching fills a batch. A recipe's
 * devices outrank the first. */
MUST_CHECK enum status policy_for_queue(const struct config *config, const struct serving *serving,
                                        const struct served_spec *spec, struct queue_policy *out,
                                        struct error *err);

/* Sets the job's priority and its limit on peers, and brings its deadline forward. */
MUST_CHECK enum status policy_for_job(const struct config *config, const struct request *request,
                                      struct job *job, struct error *err);
