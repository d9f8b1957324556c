/* reply.h: replies in JSON, and the Open Inference Protocol's form of an error. Each function ends
 * the exchange, and none draws on the quota. */
#pragma once

#include "server/net/exchange.h"

/* A 503 also tells the client when to retry. */
void reply_json(struct exchange *exchange, int status, const struct buffer *body);
void reply_json_text(struct exchange *exchange, int status, const char *body);

/* {"error": message} */
void reply_error(struct exchange *exchange, int status, const char *message);

/* 405, with the Allow header. */
void reply_wrong_method(struct exchange *exchange, const char *allowed);
