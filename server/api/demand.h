/* demand.h: a request for a model on standby waits until that has loaded, and is then served anew.
 *
 * So no route has a state for waiting: it finds its model with api_acquire(), and offers a failure
 * to api_defer() before it words a refusal. The requests of one loop share one wait for each model.
 * From its end until its reply, each holds the model, so that an eviction cannot starve it. */
#pragma once

#include "server/api/api.h"

/* As catalog_acquire(). On any thread that has the exchange. */
MUST_CHECK enum status api_acquire(const struct api *api, struct exchange *exchange,
                                   const char *name, const char *version, struct served_model **out,
                                   struct error *err);

/* On the loop. Takes the exchange, if it has failed only for want of a model on standby. The second
 * is for a message of gRPC. */
MUST_CHECK bool api_defer(const struct api *api, struct exchange *exchange, enum status status);
MUST_CHECK bool api_defer_message(const struct api *api, struct exchange *exchange,
                                  enum status status);
