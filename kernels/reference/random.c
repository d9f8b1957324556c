/* random.c: Park and Miller's minimal standard generator, and Marsaglia's polar method.
 *
 * Each step rounds to y's precision. These are the choices with which a seed gives the numbers that
 * it gives in ONNX Runtime on Linux. */
#include <math.h>
#include <sys/random.h>
#include <time.h>

#include "kernels/philox.h"
#include "kernels/reference/reference.h"

#define MODULUS 2147483647
#define MULTIPLIER 16807

struct random_stream {
    uint64_t state; /* 1 to MODULUS - 1 */
    bool is_wide;
    double spare; /* the second number of a normal pair, or NaN */
};

static uint32_t fresh_seed(void)
{
    uint32_t seed;
    return getrandom(&seed, sizeof seed, 0) == sizeof seed ? seed : (uint32_t)clock();
}

static uint32_t seed_of_trip(uint32_t seed, const struct tensor *trips)
{
    struct row row = row_at(trips, 0);
    for (int64_t loop = 0; loop < trips->shape.dims[0]; loop++) {
        uint64_t trip = (uint64_t)row_load_int(&row, loop);
        struct philox_block counter = {{(uint32_t)trip, (uint32_t)(trip >> 32), (uint32_t)loop}};
        seed = trip > 0 ? philox(counter, seed).words[0] : seed;
    }
    return seed;
}

static double rounded(const struct random_stream *generator, double x)
{
    return generator->is_wide ? x : (float)x;
}

static double draw_digit(struct random_stream *generator)
{
    generator->state = generator->state * MULTIPLIER % MODULUS;
    return (double)(generator->state - 1);
}

/* In [0, 1). FP64 takes two digits. */
static double draw_uniform(struct random_stream *generator)
{
    const double base = MODULUS - 1;
    double digit = draw_digit(generator);
    double x = generator->is_wide ? (digit + draw_digit(generator) * base) / (base * base)
                                  : (float)digit / (float)base;
    return x < 1 ? x : generator->is_wide ? nextafter(1, 0) : nextafterf(1, 0);
}

static double draw_normal(struct random_stream *generator)
{
    double spare = generator->spare;
    generator->spare = NAN;
    if (!isnan(spare))
        return spare;

    double x, y, square;
    do {
        x = rounded(generator, 2 * draw_uniform(generator) - 1);
        y = rounded(generator, 2 * draw_uniform(generator) - 1);
        square = rounded(generator, rounded(generator, x * x) + rounded(generator, y * y));
    } while (square > 1 || square == 0);

    double factor = sqrt(-2 * log(square) / square);
    generator->spare = x * factor;
    return y * factor;
}

void reference_random(const struct call *call)
{
    const struct random_attrs *attrs = &call->attrs->random;
    double offset = element_load_double(call->in[0].data, call->in[0].dtype, 0);
    double scale = element_load_double(call->in[1].data, call->in[1].dtype, 0);

    uint32_t state =
        (attrs->has_seed ? seed_of_trip(attrs->seed, &call->in[2]) : fresh_seed()) % MODULUS;
    struct random_stream generator = {state ? state : 1, call->out[0].dtype == DT_F64, NAN};

    struct walk walk;
    for (walk_elements(&walk, call->out, 1); walk.left > 0; walk_next(&walk)) {
        for (int64_t i = 0; i < walk.length; i++) {
            double x = attrs->is_normal ? draw_normal(&generator) : draw_uniform(&generator);
            row_store(&walk.row[0], i, rounded(&generator, x * scale) + offset);
        }
    }
}
