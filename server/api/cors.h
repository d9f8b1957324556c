/* cors.h: lets the web pages of --allow-origin read replies, by Cross-Origin Resource Sharing.
 *
 * It grants nothing: access.h decides who is served. No reply allows credentials, since a key is
 * never a cookie. */
#pragma once

#include "server/api/access.h"
#include "server/api/reply.h"

/* For each reply of a server that allows some origin. */
void cors_add_headers(const struct access_policy *policy, const struct exchange *exchange,
                      struct reply *reply);

/* Whether this is a browser's question before a page's request. It carries no key. */
bool cors_is_preflight(const struct exchange *exchange);

/* `methods` are those that the path takes. */
void cors_answer_preflight(const struct access_policy *policy, struct exchange *exchange,
                           const char *methods, error_writer *write_error);
