/* The sampler's filters and penalties, judged by how often each token is drawn. */
#include "base/macros.h"
#include "kernels/cpu/isa.h"
#include "models/generation/draft.h"
#include "models/generation/sampler.h"
#include "tests/unit/harness.h"

#define VOCABULARY 5
#define DRAWS 20000

static const double odds[VOCABULARY] = {0.1, 0.4, 0.05, 0.3, 0.15};

static struct arena arena;
static struct error err;
static struct sampler sampler;
static float logits[VOCABULARY];

static enum status start(struct generation_request request)
{
    for (size_t i = 0; i < VOCABULARY; i++)
        logits[i] = (float)log(odds[i]) + 1;
    request.has_seed = true;
    return sampler_init(&sampler, &isa_portable, VOCABULARY, &request, SAMPLING_PLAIN, &arena,
                        &err);
}

static const struct {
    struct sampling settings;
    uint64_t mask;
    double weights[VOCABULARY];
} cases[] = {
    {{1, 0, 0, 1, 0, 1, 0}, 31, {10, 40, 5, 30, 15}},
    {{1, 0, 0, 0.5, -1, 1, 0}, 31, {100, 1600, 25, 900, 225}},
    {{1, 0, 0, 0, 0, 1, 0}, 31, {0, 1, 0, 0, 0}},
    {{1, 0, 0, 0, 0, 1, 0}, 29, {0, 0, 0, 1, 0}},
    {{1, 0, 0, 100, 0, 1, 0}, 5, {100.7, 0, 100, 0, 0}},
    {{1, 0, 0, 1, 3, 1, 0}, 31, {0, 40, 0, 30, 15}},
    {{1, 0, 0, 1, 99, 1, 0}, 7, {10, 40, 5, 0, 0}},
    {{1, 0, 0, 1, 0, 0, 0}, 31, {0, 1, 0, 0, 0}},
    {{1, 0, 0, 1, 0, 0.69, 0}, 31, {0, 40, 0, 30, 0}},
    {{1, 0, 0, 1, 0, 0.71, 0}, 31, {0, 40, 0, 30, 15}},
    {{1, 0, 0, 1, 3, 0.8, 0}, 31, {0, 40, 0, 30, 0}}, /* top-p sees what top-k has left */
    {{1, 0, 0, 1, 0, 1, 0.3}, 31, {0, 40, 0, 30, 15}},

    /* The prompt is token 0, and the output 1, 1, 3. */
    {{1, M_LN2, 0, 1, 0, 1, 0}, 31, {10, 20, 5, 15, 15}},
    {{1, 0, M_LN2, 1, 0, 1, 0}, 31, {10, 10, 5, 15, 15}},
    {{2, 0, 0, 1, 0, 1, 0}, 31, {0.0739, 1.0427, 0.1359, 0.6650, 0.4077}},
};

TEST_EACH(tokens_are_drawn_as_often_as_the_settings_say, COUNT_OF(cases))
{
    ASSERT_OK(start((struct generation_request){.sampling = cases[_i].settings}));
    double counts[VOCABULARY] = {0}, total = 0;
    for (uint32_t draw = 0; draw < DRAWS; draw++) {
        struct token_history history = {(int32_t[]){0, 1, 1, 3}, 4, 1, draw};
        counts[sampler_choose(&sampler, logits, &cases[_i].mask, history)]++;
    }

    for (size_t id = 0; id < VOCABULARY; id++)
        total += cases[_i].weights[id];
    for (size_t id = 0; id < VOCABULARY; id++) {
        double share = cases[_i].weights[id] / total;
        ck_assert_double_le(fabs(counts[id] / DRAWS - share),
                            4 * sqrt(share * (1 - share) / DRAWS));
    }
    arena_fini(&arena);
}

TEST(log_probabilities_are_those_of_the_raw_logits)
{
    struct generation_request request = GENERATION_DEFAULTS;
    request.sampling.temperature = 0;
    request.biases = &(struct logit_bias){2, 50};
    request.bias_count = 1;
    ASSERT_OK(start(request));
    ck_assert_int_eq(sampler_choose(&sampler, logits, NULL, (struct token_history){0}), 2);

    struct token_logprob top[3];
    ck_assert_double_eq_tol(sampler_score(&sampler, logits, 2, top, 3), log(0.05), 1e-6);
    ck_assert(top[0].id == 1 && top[1].id == 3 && top[2].id == 4);
    ck_assert_double_eq_tol(top[2].logprob, log(0.15), 1e-6);
    arena_fini(&arena);
}

TEST(a_setting_out_of_range_is_named)
{
    struct generation_request request = GENERATION_DEFAULTS;
    request.sampling.top_p = 1.5;
    ASSERT_FAILS(start(request), ST_INVALID, "top_p is 1.5, and must be from 0 to 1");

    request = GENERATION_DEFAULTS;
    request.biases = &(struct logit_bias){VOCABULARY, 1};
    request.bias_count = 1;
    ASSERT_FAILS(start(request), ST_INVALID, "token id 5 is outside the vocabulary of 5");
}

TEST(a_draft_continues_the_longest_match_and_misses_ask_for_a_longer_one)
{
    int32_t tokens[20] = {1, 2, 3, 4, 5, 6, 7, 2, 3, 4, 9, 1, 2, 3, 4};
    struct drafter drafter = {0};
    ck_assert_uint_eq(drafter_guess(&drafter, tokens, 15, 5), 3);
    ck_assert(tokens[15] == 5 && tokens[16] == 6 && tokens[17] == 7);
    ck_assert_uint_eq(drafter_guess(&drafter, tokens, 15, 1), 1);
    ck_assert_uint_eq(drafter_guess(&drafter, tokens, 9, 5), 0);

    drafter_learn(&drafter, 0);
    drafter_learn(&drafter, 0);
    ck_assert_uint_eq(drafter_guess(&drafter, tokens, 15, 5), 0);
}
