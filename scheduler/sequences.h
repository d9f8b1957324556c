/* sequences.h: the live sequences of stateful models: their states, and whose turn it is.
 *
 * A request joins its sequence, waits until those before it have left, runs on the state that they
 * made, and leaves. A request to an ensemble does so for all its stateful members at one stroke, so
 * two requests stand in the same order everywhere, and never wait for each other.
 *
 * A sequence is known by its model's name and version, its caller's key and its id. It holds no
 * model, so it lasts through a reload of the same weights, and delays no unloading.
 *
 * Invariants:
 *   - The requests of a sequence run one at a time, in the order in which they joined.
 *   - A request changes all of its states or none. One that fails changes none, and one that is
 *     cancelled ends its sequences, since its client cannot know how far it got.
 *   - A sequence expires only while no request has joined it.
 *
 * Threads: any may call these functions, which are quick. One lock guards the store. The time is
 * passed in, so tests need no clock. */
#pragma once

#include <pthread.h>

#include "base/clock.h"
#include "models/repository/stateful.h"

#define EVICTION_GRACE_NS (UINT64_C(60) * NS_PER_SECOND)

struct sequence_limits {
    size_t count; /* of one model */
    size_t bytes; /* of all states together */
};

struct sequence_usage {
    size_t count, bytes;
};

struct sequence_store {
    struct sequence_limits limits; /* set before first use */

    pthread_mutex_t lock;
    struct sequence_group *groups; /* one for each model that has sequences */
    struct sequence_usage usage;
};

/* One request's part in one sequence. */
struct sequence_claim {
    /* Set by the driver, in an otherwise zeroed claim. It holds the model meanwhile. */
    const struct stateful *model;
    int64_t version;
    size_t max_waiting; /* requests, in all the sequences of that model */

    struct sequence_turn turn; /* for the model's binding */

    /* The store's own. */
    struct sequence_party *party;
    struct live_sequence *sequence;
    struct sequence_claim *next;
};

/* One request. */
struct sequence_party {
    /* Set by the driver, in an otherwise zeroed party. */
    struct sequence_claim *claims; /* each for another model */
    size_t claim_count;

    /* Runs once if the party has had to wait, on any thread, with the lock held. */
    void (*on_turn)(struct sequence_party *party);

    size_t waiting_claims; /* the store's own */
};

void sequence_store_init(struct sequence_store *store);

/* Once every party has left. */
void sequence_store_fini(struct sequence_store *store);

/* Lines the party up, unless it refuses it: with ST_INVALID for a sequence that has not started,
 * and with ST_UNAVAILABLE at a limit. If `*must_wait`, its `on_turn` follows. */
MUST_CHECK enum status sequences_join(struct sequence_store *store, struct sequence_party *party,
                                      const struct request *request, uint64_t now_ns,
                                      bool *must_wait, struct error *err);

/* Once it is the party's turn: gives each claim its state, if the sequence still lives. */
MUST_CHECK enum status sequences_begin(struct sequence_party *party, struct error *err);

/* Ends the party's turn, whose `outcome` it returns, unless the new states are over the limit. */
MUST_CHECK enum status sequences_leave(struct sequence_store *store, struct sequence_party *party,
                                       enum status outcome, uint64_t now_ns, struct error *err);

/* Frees the sequences that have been idle too long. Returns when the next will be, or UINT64_MAX.
 */
uint64_t sequences_expire(struct sequence_store *store, uint64_t now_ns);

/* The model is being evicted. Its sequences last up to EVICTION_GRACE_NS longer, since a request
 * that waits for it to load again cannot join them. */
void sequences_note_eviction(struct sequence_store *store, const char *name, uint64_t now_ns);

struct sequence_usage sequences_usage(struct sequence_store *store);
