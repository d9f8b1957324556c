/* grpc_text.h: the forms that values take in gRPC's headers. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Reads grpc-timeout: up to eight digits and a unit. Centuries saturate at INT64_MAX. */
bool grpc_parse_timeout(const char *text, int64_t *out_ns);

/* Writes grpc-message, percent-encoded, as far as it fits with its NUL. */
void grpc_encode_message(char *out, size_t capacity, const char *text);
