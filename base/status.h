/* status.h: how a failure is reported.
 *
 * A function that can fail returns a status and, unless that is ST_OK, leaves a message in the
 * caller's `struct error`. The message names the thing, what was expected and what came. */
#pragma once

/* One row per status: the enum and both wire mappings cannot drift apart. */
#define STATUS_LIST(X)                                                                         \
    /* name, HTTP, gRPC */                                                                     \
    X(OK, 200, 0)                                                                              \
    X(INVALID, 400, 3)          /* the input is wrong */                                       \
    X(UNSUPPORTED, 400, 12)     /* the input may be right, but needs something that we lack */ \
    X(UNAUTHENTICATED, 401, 16) /* no key, or a wrong one */                                   \
    X(FORBIDDEN, 403, 7)                                                                       \
    X(NOT_FOUND, 404, 5)                                                                       \
    X(TOO_LARGE, 413, 8)                                                                       \
    X(CANCELLED, 499, 1)                                                                       \
    X(UNAVAILABLE, 503, 14) /* busy, loading, draining or out of memory: worth a retry */      \
    X(EXPIRED, 503, 4)      /* the client's deadline has passed */                             \
    X(WOULD_BLOCK, 500, 13) /* call again off the event loop; never reaches a client */        \
    X(INTERNAL, 500, 13)

#define STATUS_ENUM(name, http, grpc) ST_##name,
enum status {
    STATUS_LIST(STATUS_ENUM)
};

/* Owned by the caller and fixed in size, so reporting never allocates. */
struct error {
    char text[1024];
};

#define MUST_CHECK __attribute__((warn_unused_result))
#define PRINTF_LIKE(format_at, args_at) __attribute__((format(printf, format_at, args_at)))

void error_set(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);
void error_append(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);

/* Puts "context: " before the message. */
void error_prefix(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);

/* Formats the message into `err` and yields `code`. A macro, so that compilers and analysers see
 * which status comes back. */
#define fail(err, code, ...) (error_set(err, __VA_ARGS__), (code))
#define fail_no_memory(err) fail(err, ST_UNAVAILABLE, "out of memory")

/* Only for functions that hold nothing needing clean-up. */
#define TRY(call)                         \
    do {                                  \
        enum status try_status_ = (call); \
        if (try_status_ != ST_OK)         \
            return try_status_;           \
    } while (0)

int status_http(enum status status);
int status_grpc(enum status status);
