#include "scheduler/sequences.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <search.h>
#include <stdlib.h>

#include "base/macros.h"

/* It is compared as bytes, and has no padding. */
struct sequence_key {
    uint64_t number;
    char text[MAX_SEQUENCE_ID_BYTES];
    unsigned char caller[SHA256_DIGEST_LENGTH]; /* a key may have any length, and is a secret */
};

struct live_sequence {
    struct sequence_key key;
    struct sequence_group *group;
    struct sequence_claim *first, *last; /* it is the first one's turn; with none, it is idle */

    /* While it is not idle, these belong to whoever has the turn. */
    bool is_live;                 /* it has started, and has not ended */
    uint64_t identity;            /* of the model that it started on */
    struct sequence_state *state; /* NULL if that model has none */

    struct live_sequence *earlier, *later; /* among the idle */
    uint64_t idle_since_ns;
};

/* The sequences of one version of one model. */
struct sequence_group {
    struct sequence_group *next;
    void *tree; /* for tsearch(), which stays quick whichever ids clients choose */
    size_t count, waiting;
    struct live_sequence *longest_idle, *latest_idle;
    uint64_t max_idle_ns;
    uint64_t spared_until_ns; /* after an eviction */

    int64_t version;
    char name[];
};

static int compare_keys(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct sequence_key));
}

static enum status make_key(const struct sequence_marks *marks, struct text caller,
                            struct sequence_key *key, struct error *err)
{
    *key = (struct sequence_key){.number = marks->number};
    if (marks->text)
        memcpy(key->text, marks->text, strlen(marks->text));
    if (caller.length > 0 &&
        !EVP_Digest(caller.bytes, caller.length, key->caller, NULL, EVP_sha256(), NULL))
        return fail_no_memory(err);
    return ST_OK;
}

static void name_sequence(const struct sequence_claim *claim, struct error *err)
{
    const struct sequence_marks *marks = &claim->turn.marks;
    if (marks->text)
        error_set(err, "sequence '%s'", marks->text);
    else
        error_set(err, "sequence %" PRIu64, marks->number);
    error_append(err, " of model '%s'", claim->model->model.name);
}

static enum status fail_unstarted(const struct sequence_claim *claim, struct error *err)
{
    name_sequence(claim, err);
    error_append(err,
                 " has not started on version %" PRId64 ", or has ended, been cancelled or been "
                 "idle for %" PRIu64 " us (max_sequence_idle_microseconds); its first request must "
                 "specify the START flag, sequence_start",
                 claim->version, claim->model->max_idle_ns / NS_PER_US);
    return ST_INVALID;
}

/* Groups and sequences. All of this needs the lock. */

static struct sequence_group *provide_group(struct sequence_store *store,
                                            const struct sequence_claim *claim)
{
    const char *name = claim->model->model.name;
    for (struct sequence_group *group = store->groups; group; group = group->next)
        if (group->version == claim->version && strcmp(group->name, name) == 0)
            return group;

    size_t name_bytes = strlen(name) + 1;
    struct sequence_group *group = calloc(1, sizeof *group + name_bytes);
    if (!group)
        return NULL;

    memcpy(group->name, name, name_bytes);
    group->version = claim->version;
    group->next = store->groups;
    return store->groups = group;
}

static void start_idling(struct live_sequence *sequence, uint64_t now_ns)
{
    struct sequence_group *group = sequence->group;
    sequence->idle_since_ns = now_ns;
    sequence->earlier = group->latest_idle;
    sequence->later = NULL;
    *(sequence->earlier ? &sequence->earlier->later : &group->longest_idle) = sequence;
    group->latest_idle = sequence;
}

static void stop_idling(struct live_sequence *sequence)
{
    struct sequence_group *group = sequence->group;
    *(sequence->earlier ? &sequence->earlier->later : &group->longest_idle) = sequence->later;
    *(sequence->later ? &sequence->later->earlier : &group->latest_idle) = sequence->earlier;
}

static size_t state_bytes(const struct sequence_state *state)
{
    return state ? state->size_bytes : 0;
}

static void replace_state(struct sequence_store *store, struct live_sequence *sequence,
                          struct sequence_state *state)
{
    store->usage.bytes += state_bytes(state) - state_bytes(sequence->state);
    free(sequence->state);
    sequence->state = state;
}

static enum status add_sequence(struct sequence_store *store, struct sequence_group *group,
                                const struct sequence_key *key, struct live_sequence **out,
                                struct error *err)
{
    if (group->count >= store->limits.count)
        return fail(err, ST_UNAVAILABLE,
                    "model '%s' has %zu sequences, which is its limit (--max-sequences)",
                    group->name, group->count);

    struct live_sequence *sequence = malloc(sizeof *sequence);
    if (sequence)
        *sequence = (struct live_sequence){.key = *key, .group = group};
    if (!sequence || !tsearch(&sequence->key, &group->tree, compare_keys)) {
        free(sequence);
        return fail_no_memory(err);
    }

    group->count++;
    store->usage.count++;
    *out = sequence;
    return ST_OK;
}

static void remove_sequence(struct sequence_store *store, struct live_sequence *sequence)
{
    replace_state(store, sequence, NULL);
    tdelete(&sequence->key, &sequence->group->tree, compare_keys);
    sequence->group->count--;
    store->usage.count--;
    free(sequence);
}

static uint64_t expiry_ns(const struct live_sequence *idle)
{
    uint64_t due_ns = idle->idle_since_ns + idle->group->max_idle_ns;
    return MIN(MAX(due_ns, idle->group->spared_until_ns), due_ns + EVICTION_GRACE_NS);
}

/* Also frees the groups that are left empty. */
static uint64_t expire(struct sequence_store *store, uint64_t now_ns)
{
    uint64_t next_ns = UINT64_MAX;
    for (struct sequence_group **link = &store->groups, *group; (group = *link);) {
        for (struct live_sequence *idle = group->longest_idle, *later; idle; idle = later) {
            if (expiry_ns(idle) > now_ns) {
                next_ns = MIN(next_ns, expiry_ns(idle));
                break;
            }
            later = idle->later;
            stop_idling(idle);
            remove_sequence(store, idle);
        }

        if (group->count > 0) {
            link = &group->next;
        } else {
            *link = group->next;
            free(group);
        }
    }
    return next_ns;
}

/* Joining */

/* A new sequence is neither live nor idle. */
static enum status find_sequence(struct sequence_store *store, struct sequence_claim *claim,
                                 const struct sequence_key *key, struct error *err)
{
    struct sequence_group *group = provide_group(store, claim);
    if (!group)
        return fail_no_memory(err);
    group->max_idle_ns = claim->model->max_idle_ns;

    struct sequence_key *const *found = tfind(key, &group->tree, compare_keys);
    if (!found)
        return claim->turn.marks.starts ? add_sequence(store, group, key, &claim->sequence, err)
                                        : fail_unstarted(claim, err);

    claim->sequence = CONTAINER_OF(*found, struct live_sequence, key);
    if (claim->sequence->first && group->waiting >= claim->max_waiting)
        return fail(err, ST_UNAVAILABLE,
                    "%zu requests wait for their turn in the sequences of model '%s' "
                    "(--max-queue-requests)",
                    group->waiting, group->name);
    return ST_OK;
}

static enum status find_sequences(struct sequence_store *store, struct sequence_party *party,
                                  const struct sequence_key *key, struct error *err)
{
    enum status status = ST_OK;
    for (size_t i = 0; i < party->claim_count && status == ST_OK; i++)
        status = find_sequence(store, &party->claims[i], key, err);

    for (size_t i = 0; i < party->claim_count && status != ST_OK; i++) {
        struct live_sequence *sequence = party->claims[i].sequence;
        if (sequence && !sequence->first && !sequence->is_live)
            remove_sequence(store, sequence);
    }
    return status;
}

static void line_up(struct sequence_party *party, struct sequence_claim *claim)
{
    struct live_sequence *sequence = claim->sequence;
    if (sequence->first) {
        sequence->group->waiting++;
        party->waiting_claims++;
    } else if (sequence->is_live) {
        stop_idling(sequence);
    }

    claim->party = party;
    *(sequence->first ? &sequence->last->next : &sequence->first) = claim;
    sequence->last = claim;
}

enum status sequences_join(struct sequence_store *store, struct sequence_party *party,
                           const struct request *request, uint64_t now_ns, bool *must_wait,
                           struct error *err)
{
    struct sequence_marks marks;
    struct sequence_key key;
    TRY(sequence_marks_read(request, party->claims->model->model.name, &marks, err));
    TRY(make_key(&marks, request->caller, &key, err));
    for (size_t i = 0; i < party->claim_count; i++)
        party->claims[i].turn.marks = marks;

    pthread_mutex_lock(&store->lock);
    expire(store, now_ns);
    enum status status = find_sequences(store, party, &key, err);
    for (size_t i = 0; i < party->claim_count && status == ST_OK; i++)
        line_up(party, &party->claims[i]);
    *must_wait = party->waiting_claims > 0;
    pthread_mutex_unlock(&store->lock);
    return status;
}

enum status sequences_begin(struct sequence_party *party, struct error *err)
{
    for (size_t i = 0; i < party->claim_count; i++) {
        struct sequence_claim *claim = &party->claims[i];
        const struct live_sequence *sequence = claim->sequence;
        if (claim->turn.marks.starts)
            continue;
        if (!sequence->is_live)
            return fail_unstarted(claim, err);

        if (sequence->identity != claim->model->identity) {
            name_sequence(claim, err);
            error_append(err, " started on a model that has since been replaced by another; start "
                              "it again, with sequence_start");
            return ST_INVALID;
        }
        claim->turn.state = sequence->state;
    }
    return ST_OK;
}

/* Leaving */

static enum status check_room(const struct sequence_store *store,
                              const struct sequence_party *party, struct error *err)
{
    size_t old_bytes = 0, new_bytes = 0, limit = store->limits.bytes;
    for (size_t i = 0; i < party->claim_count; i++) {
        old_bytes += state_bytes(party->claims[i].sequence->state);
        new_bytes += state_bytes(party->claims[i].turn.next_state);
    }

    if (new_bytes > limit)
        return fail(err, ST_TOO_LARGE,
                    "the sequence's state takes %zu bytes, over the limit of %zu "
                    "(--max-sequence-bytes)",
                    new_bytes, limit);
    if (store->usage.bytes - old_bytes > limit - new_bytes)
        return fail(err, ST_UNAVAILABLE,
                    "the memory limit of %zu bytes (--max-sequence-bytes) is taken up by other "
                    "sequences",
                    limit);
    return ST_OK;
}

/* After a start that fails, no request may go on from the sequence that had the id before. */
static void settle_state(struct sequence_store *store, struct sequence_claim *claim,
                         enum status outcome)
{
    struct live_sequence *sequence = claim->sequence;
    struct sequence_turn *turn = &claim->turn;
    if (outcome == ST_OK) {
        sequence->is_live = !turn->marks.ends;
        sequence->identity = claim->model->identity;
        replace_state(store, sequence, turn->next_state);
        return;
    }

    free(turn->next_state);
    if (outcome == ST_CANCELLED || turn->marks.starts) {
        sequence->is_live = false;
        replace_state(store, sequence, NULL);
    }
}

static void pass_turn(struct sequence_store *store, struct live_sequence *sequence, uint64_t now_ns)
{
    const struct sequence_claim *next = sequence->first = sequence->first->next;
    if (next) {
        sequence->group->waiting--;
        if (--next->party->waiting_claims == 0)
            next->party->on_turn(next->party);
    } else if (sequence->is_live) {
        start_idling(sequence, now_ns);
    } else {
        remove_sequence(store, sequence);
    }
}

enum status sequences_leave(struct sequence_store *store, struct sequence_party *party,
                            enum status outcome, uint64_t now_ns, struct error *err)
{
    pthread_mutex_lock(&store->lock);
    if (outcome == ST_OK)
        outcome = check_room(store, party, err);
    for (size_t i = 0; i < party->claim_count; i++) {
        settle_state(store, &party->claims[i], outcome);
        pass_turn(store, party->claims[i].sequence, now_ns);
    }
    pthread_mutex_unlock(&store->lock);
    return outcome;
}

/* The whole */

uint64_t sequences_expire(struct sequence_store *store, uint64_t now_ns)
{
    pthread_mutex_lock(&store->lock);
    uint64_t next_ns = expire(store, now_ns);
    pthread_mutex_unlock(&store->lock);
    return next_ns;
}

void sequences_note_eviction(struct sequence_store *store, const char *name, uint64_t now_ns)
{
    pthread_mutex_lock(&store->lock);
    for (struct sequence_group *group = store->groups; group; group = group->next)
        if (strcmp(group->name, name) == 0)
            group->spared_until_ns = now_ns + group->max_idle_ns + EVICTION_GRACE_NS;
    pthread_mutex_unlock(&store->lock);
}

struct sequence_usage sequences_usage(struct sequence_store *store)
{
    pthread_mutex_lock(&store->lock);
    struct sequence_usage usage = store->usage;
    pthread_mutex_unlock(&store->lock);
    return usage;
}

void sequence_store_init(struct sequence_store *store)
{
    pthread_mutex_init(&store->lock, NULL);
}

void sequence_store_fini(struct sequence_store *store)
{
    expire(store, UINT64_MAX);
    pthread_mutex_destroy(&store->lock);
}
