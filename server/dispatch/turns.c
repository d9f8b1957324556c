#include "server/dispatch/turns.h"

#include "base/macros.h"
#include "server/catalog/policy.h"

static enum status add_claim(struct inference *inference, const struct served_model *served,
                             struct error *err)
{
    struct sequence_party *party = &inference->party;
    if (!served->model->stateful)
        return ST_OK;

    party->claims =
        arena_grow(inference->arena, party->claims, party->claim_count, sizeof *party->claims);
    if (!party->claims)
        return arena_fail(inference->arena, err);

    party->claims[party->claim_count++] =
        (struct sequence_claim){.model = served->model->stateful,
                                .version = served->version,
                                .max_waiting = served->policy.max_queue_requests};
    return ST_OK;
}

enum status turns_claim(struct inference *inference, struct error *err)
{
    if (!inference->root) {
        TRY(add_claim(inference, inference->served, err));
        for (size_t i = 0; i < inference->members.count; i++)
            TRY(add_claim(inference, inference->members.items[i].served, err));
    }

    struct sequence_party *party = inference->root ? &inference->root->party : &inference->party;
    for (size_t i = 0; i < party->claim_count; i++)
        if (party->claims[i].model == inference->served->model->stateful)
            inference->binding.turn = &party->claims[i].turn;
    return ST_OK;
}

static void on_turn(struct sequence_party *party)
{
    struct inference *inference = CONTAINER_OF(party, struct inference, party);
    mailbox_post(&inference->dispatcher->mailbox, &inference->message);
}

enum status turns_join(struct inference *inference, void (*resume)(struct loop_message *message),
                       bool *must_wait, struct error *err)
{
    /* This sets the deadline, so that the wait counts towards the request's time-out. */
    TRY(policy_for_job(&inference->served->config, &inference->request, &inference->job, err));

    inference->message.deliver = resume;
    inference->party.on_turn = on_turn;
    return sequences_join(&inference->dispatcher->catalog->sequences, &inference->party,
                          &inference->request, clock_now_ns(), must_wait, err);
}
