#include "models/generation/sampler.h"

#include <float.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/macros.h"
#include "kernels/cpu/isa.h"
#include "kernels/philox.h"

#define MOST_BIAS 100

/* Below this, no token but the likeliest has any weight left. */
#define LEAST_TEMPERATURE 1e-10

/* A weight is from 0 to 1, so its bits make a number of three such digits. */
#define DIGIT_BITS 10
#define DIGITS 3

/* Settings */

static const struct sampling_range {
    const char *name;
    size_t offset;
    double low, high;
} ranges[] = {
    {"repetition_penalty", offsetof(struct sampling, repetition_penalty), 0.001, 1000},
    {"presence_penalty", offsetof(struct sampling, presence_penalty), -2, 2},
    {"frequency_penalty", offsetof(struct sampling, frequency_penalty), -2, 2},
    {"temperature", offsetof(struct sampling, temperature), 0, 100},
    {"top_k", offsetof(struct sampling, top_k), -1, INT32_MAX},
    {"top_p", offsetof(struct sampling, top_p), 0, 1},
    {"min_p", offsetof(struct sampling, min_p), 0, 1},
};

static double *setting_in(struct sampling *settings, const struct sampling_range *range)
{
    return (double *)((char *)settings + range->offset);
}

static enum status settle(struct sampling *settings, struct sampling usual, struct error *err)
{
    for (const struct sampling_range *range = ranges; range < ranges + COUNT_OF(ranges); range++) {
        double *value = setting_in(settings, range);
        if (isnan(*value))
            *value = *setting_in(&usual, range);
        if (*value < range->low || *value > range->high)
            return fail(err, ST_INVALID, "%s is %.10g, and must be from %.10g to %.10g",
                        range->name, *value, range->low, range->high);
    }
    if (settings->top_k != floor(settings->top_k))
        return fail(err, ST_INVALID, "top_k is %g, and must be a whole number", settings->top_k);
    return ST_OK;
}

static enum status check_biases(const struct sampler *sampler, struct error *err)
{
    if (sampler->bias_count > sampler->vocabulary)
        return fail(err, ST_INVALID, "logit_bias has %zu entries, and the vocabulary only %zu",
                    sampler->bias_count, sampler->vocabulary);

    for (size_t i = 0; i < sampler->bias_count; i++) {
        struct logit_bias entry = sampler->biases[i];
        if ((uint64_t)entry.id >= sampler->vocabulary)
            return fail(err, ST_INVALID,
                        "logit_bias: token id %" PRId64 " is outside the vocabulary of %zu",
                        entry.id, sampler->vocabulary);
        if (!(fabs(entry.bias) <= MOST_BIAS))
            return fail(err, ST_INVALID,
                        "logit_bias: token %" PRId64 " has %g, and must have from -%d to %d",
                        entry.id, entry.bias, MOST_BIAS, MOST_BIAS);
    }
    return ST_OK;
}

static size_t seen_words(const struct sampler *sampler)
{
    return DIV_CEIL(sampler->vocabulary, 64);
}

enum status sampler_init(struct sampler *sampler, const struct isa *isa, size_t vocabulary,
                         const struct generation_request *request, struct sampling usual,
                         struct arena *arena, struct error *err)
{
    *sampler = (struct sampler){
        .isa = isa,
        .vocabulary = vocabulary,
        .settings = request->sampling,
        .biases = request->biases,
        .bias_count = request->bias_count,
        .seed = request->seed,
    };
    TRY(settle(&sampler->settings, usual, err));
    TRY(check_biases(sampler, err));
    if (!request->has_seed && getentropy(&sampler->seed, sizeof sampler->seed) != 0)
        return fail(err, ST_INTERNAL, "the system gives no random numbers");

    sampler->scores = arena_alloc(arena, vocabulary * sizeof *sampler->scores);
    sampler->seen = ARENA_NEW(arena, uint64_t, seen_words(sampler));
    return sampler->scores && sampler->seen ? ST_OK : arena_fail(arena, err);
}

bool sampler_is_greedy(const struct sampler *sampler)
{
    return sampler->settings.temperature < LEAST_TEMPERATURE || sampler->settings.top_k == 1;
}

/* From logits to scores */

static bool are_finite(const float *numbers, size_t count)
{
    int flaws = 0;
    for (size_t i = 0; i < count; i++)
        flaws |= !(fabsf(numbers[i]) <= FLT_MAX);
    return !flaws;
}

/* The compiler uses vectors for a loop whose length it knows. */
bool logits_are_finite(const float *logits, size_t count)
{
    const size_t run = 64;
    for (; count >= run; logits += run, count -= run)
        if (!are_finite(logits, run))
            return false;
    return are_finite(logits, count);
}

static bool is_first_sight(uint64_t *seen, int32_t id)
{
    uint64_t bit = UINT64_C(1) << id % 64;
    bool is_first = !(seen[id / 64] & bit);
    seen[id / 64] |= bit;
    return is_first;
}

static void penalize_repeats(struct sampler *sampler, struct token_history history)
{
    float penalty = (float)sampler->settings.repetition_penalty;
    memset(sampler->seen, 0, seen_words(sampler) * sizeof *sampler->seen);
    for (size_t i = 0; i < history.length; i++) {
        float *score = &sampler->scores[history.tokens[i]];
        if (is_first_sight(sampler->seen, history.tokens[i]))
            *score = *score < 0 ? *score * penalty : *score / penalty;
    }
}

static void penalize_output(struct sampler *sampler, struct token_history history)
{
    memset(sampler->seen, 0, seen_words(sampler) * sizeof *sampler->seen);
    for (size_t i = history.prompt_length; i < history.length; i++) {
        float *score = &sampler->scores[history.tokens[i]];
        *score -= (float)sampler->settings.frequency_penalty;
        if (is_first_sight(sampler->seen, history.tokens[i]))
            *score -= (float)sampler->settings.presence_penalty;
    }
}

static void make_scores(struct sampler *sampler, const float *logits, const uint64_t *mask,
                        struct token_history history)
{
    const struct sampling *settings = &sampler->settings;
    float *scores = memcpy(sampler->scores, logits, sampler->vocabulary * sizeof *scores);
    for (size_t i = 0; i < sampler->bias_count; i++)
        scores[sampler->biases[i].id] += (float)sampler->biases[i].bias;

    if (settings->repetition_penalty != 1)
        penalize_repeats(sampler, history);
    if (settings->presence_penalty != 0 || settings->frequency_penalty != 0)
        penalize_output(sampler, history);

    for (size_t first = 0; mask && first < sampler->vocabulary; first += 64) {
        uint64_t hidden = ~mask[first / 64];
        for (size_t id = first; hidden && id < sampler->vocabulary; id++, hidden >>= 1)
            if (hidden & 1)
                scores[id] = -INFINITY;
    }
}

/* From scores to a token */

/* The largest threshold at which the weights that reach it come to `goal`, by their sum or else by
 * their number. It finds the threshold's bits a digit at a time, so nothing is sorted. */
static float threshold_for(const float *weights, size_t count, double goal, bool by_sum)
{
    uint32_t found = 0;
    for (int shift = (DIGITS - 1) * DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        double totals[1 << DIGIT_BITS] = {0};
        for (size_t i = 0; i < count; i++) {
            uint32_t bits;
            memcpy(&bits, &weights[i], sizeof bits);
            uint32_t digit = (bits - found) >> shift;
            if (digit < COUNT_OF(totals))
                totals[digit] += by_sum ? weights[i] : 1;
        }

        uint32_t digit = COUNT_OF(totals) - 1;
        for (; digit > 0 && (totals[digit] == 0 || totals[digit] < goal); digit--)
            goal -= totals[digit];
        found |= digit << shift;
    }

    float threshold;
    memcpy(&threshold, &found, sizeof threshold);
    return threshold;
}

static double sum_from(const float *weights, size_t count, float least)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        if (weights[i] >= least)
            sum += weights[i];
    return sum;
}

/* The least weight that the filters keep, where the largest is 1. Equal weights stay together. */
static float least_kept(const struct sampler *sampler, const float *weights)
{
    const struct sampling *settings = &sampler->settings;
    size_t count = sampler->vocabulary;
    float least = FLT_MIN;
    if (settings->top_k > 0)
        least = fmaxf(least, threshold_for(weights, count, settings->top_k, false));
    if (settings->top_p < 1) {
        double goal = settings->top_p * sum_from(weights, count, least);
        least = fmaxf(least, threshold_for(weights, count, goal, true));
    }
    return fmaxf(least, (float)settings->min_p);
}

/* From 0 up to 1. */
static double random_fraction(uint64_t seed, struct token_history history)
{
    struct philox_block counter = {{(uint32_t)history.length, history.choice, 0, 0}};
    struct philox_block random = philox(counter, seed);
    return (double)((uint64_t)random.words[0] << 21 | random.words[1] >> 11) * 0x1p-53;
}

static int32_t find_first(const float *scores, float score)
{
    int32_t id = 0;
    while (scores[id] != score)
        id++;
    return id;
}

/* Of those that weigh at least `least`: the one at which their running sum passes `point`. */
static int32_t draw(const float *weights, size_t count, float least, double point)
{
    size_t drawn = 0;
    for (size_t id = 0; id < count && point >= 0; id++) {
        if (weights[id] >= least) {
            point -= weights[id];
            drawn = id;
        }
    }
    return (int32_t)drawn;
}

int32_t sampler_choose(struct sampler *sampler, const float *logits, const uint64_t *mask,
                       struct token_history history)
{
    make_scores(sampler, logits, mask, history);
    float *scores = sampler->scores;
    size_t count = sampler->vocabulary;
    float largest = sampler->isa->largest(scores, (int64_t)count);

    if (sampler_is_greedy(sampler))
        return find_first(scores, largest);

    double temperature = sampler->settings.temperature;
    if (temperature != 1) {
        float coldness = (float)(1 / temperature);
        for (size_t id = 0; id < count; id++)
            scores[id] = (scores[id] - largest) * coldness;
        largest = 0;
    }

    float *weights = scores;
    double total = sampler->isa->exponentiate(weights, scores, largest, (int64_t)count);
    float least = least_kept(sampler, weights);
    if (least > FLT_MIN)
        total = sum_from(weights, count, least);
    return draw(weights, count, least, random_fraction(sampler->seed, history) * total);
}

/* Log-probabilities */

/* Keeps them in order, and of equal ones the lower id first. */
static void find_largest(const float *logits, size_t count, struct token_logprob *top,
                         size_t top_count)
{
    for (size_t id = 0; id < count && top_count > 0; id++) {
        if (id >= top_count && logits[id] <= top[top_count - 1].logprob)
            continue;

        size_t at = MIN(id, top_count - 1);
        for (; at > 0 && top[at - 1].logprob < logits[id]; at--)
            top[at] = top[at - 1];
        top[at] = (struct token_logprob){(int32_t)id, logits[id]};
    }
}

static double log_sum_exp(struct sampler *sampler, const float *logits)
{
    int64_t count = (int64_t)sampler->vocabulary;
    float largest = sampler->isa->largest(logits, count);
    return largest + log(sampler->isa->exponentiate(sampler->scores, logits, largest, count));
}

float sampler_score(struct sampler *sampler, const float *logits, int32_t id,
                    struct token_logprob *top, size_t top_count)
{
    double total = log_sum_exp(sampler, logits);
    find_largest(logits, sampler->vocabulary, top, top_count);
    for (size_t i = 0; i < top_count; i++)
        top[i].logprob = (float)(top[i].logprob - total);
    return (float)(logits[id] - total);
}

void sampler_rank(struct sampler *sampler, float *logits, const uint64_t *mask,
                  struct token_history history, struct token_logprob *top, size_t top_count)
{
    float total = (float)log_sum_exp(sampler, logits);
    for (size_t id = 0; id < sampler->vocabulary; id++)
        logits[id] -= total;

    make_scores(sampler, logits, mask, history);
    find_largest(sampler->scores, sampler->vocabulary, top, top_count);
}
