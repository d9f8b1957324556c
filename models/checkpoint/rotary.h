/* rotary.h: rotary position embedding.
 *
 * Each pair of a head's elements turns with the position, at a frequency of its own. Failures go to
 * the graph. */
#pragma once

#include "models/checkpoint/settings.h"

struct rope {
    struct settings parameters; /* the scaling's factors, by transformers' names */
    const char *type;           /* of the scaling */
    double usual_factor;        /* of the scaling, if the parameters have none; 0 for 1 */
    double theta;
    double positions;         /* that the model has */
    double trained_positions; /* how many it knew before it was scaled */
    int64_t size;             /* how many elements of a head turn */
    double magnitude;         /* lengthens queries and keys, on top of what the scaling does */
    bool is_interleaved;      /* a pair is two neighbours, and not one from each half */

    /* Optional: a number for each pair, which divides its frequency. LongRoPE has others for a
     * sequence that is longer than the trained positions. */
    const float *divisors, *long_divisors;
};

/* `theta` counts if the parameters have none. */
struct rope rope_read(struct settings parameters, double theta, double positions, int64_t size);

/* Reads LongRoPE's divisors and magnitude, once the rest is settled. */
void rope_read_longrope(struct rope *rope);

/* Of a config that may give its local layers other parameters than the rest. */
struct settings rope_parameters_by_layer(const struct settings *config, bool is_local);

struct rotation {
    struct value *cosines, *sines; /* [1,S,pairs] */
    bool is_interleaved;
};

/* For S positions. `is_long` is a generator's input of that name; without it, they are a whole
 * text's, and LongRoPE is refused. */
struct rotation rotation_create(struct graph *graph, const struct rope *rope,
                                struct value *positions, struct value *is_long);

/* Turns heads [1,S,H,D]. */
struct value *rotate(struct graph *graph, struct value *heads, struct rotation rotation);
