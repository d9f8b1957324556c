/* support_vectors.c: the parts of a support vector machine that are no matrix product. */
#include <math.h>

#include "kernels/classic.h"
#include "kernels/reference/reference.h"

/* LIBSVM's. It stops well short of the solution, so other values would give other probabilities. */
#define MOST_SWEEPS 100
#define TOLERANCE 0.005

void reference_squared_distances(const struct call *call)
{
    const struct tensor *points = &call->in[1];

    struct walk walk;
    for (walk_rows(&walk, call); walk.left > 0; walk_next(&walk)) {
        for (int64_t v = 0; v < walk.length; v++) {
            double sum = 0;
            for (int64_t f = 0; f < points->shape.dims[0]; f++) {
                struct row feature = row_at(points, f * points->strides[0]);
                double difference = row_load(&walk.row[1], f) - row_load(&feature, v);
                sum += difference * difference;
            }
            row_store(&walk.row[0], v, sum);
        }
    }
}

static double weigh_class(const struct call *call, const struct row *x, int64_t class, int64_t row)
{
    const int64_t *starts = call->in[2].data;
    struct row coefficients = row_at(&call->in[1], row * call->in[1].strides[0]);
    double sum = 0;
    for (int64_t v = starts[class]; v < starts[class + 1]; v++)
        sum += row_load(x, v) * row_load(&coefficients, v);
    return sum;
}

void reference_score_pairs(const struct call *call)
{
    int64_t classes = call->in[2].shape.dims[0] - 1;

    struct walk walk;
    for (walk_rows(&walk, call); walk.left > 0; walk_next(&walk)) {
        const struct row *x = &walk.row[1];
        for (int64_t i = 0; i < classes; i++)
            for (int64_t j = i + 1; j < classes; j++)
                row_store(&walk.row[0], pair_index(i, j, classes),
                          weigh_class(call, x, i, j - 1) + weigh_class(call, x, j, i));
    }
}

/* The method minimises p'Qp over probabilities p. Q follows from the pairs, and is never stored. */
struct coupling {
    const struct row *pairs, *p;
    int64_t classes;
};

struct q_row {
    double diagonal, times_p;
};

static struct q_row q_row(const struct coupling *coupling, int64_t i)
{
    struct q_row row = {0};
    for (int64_t j = 0; j < coupling->classes; j++) {
        if (j == i)
            continue;

        double j_wins = j < i ? row_load(coupling->pairs, pair_index(j, i, coupling->classes))
                              : 1 - row_load(coupling->pairs, pair_index(i, j, coupling->classes));
        row.diagonal += j_wins * j_wins;
        row.times_p -= j_wins * (1 - j_wins) * row_load(coupling->p, j);
    }
    row.times_p += row.diagonal * row_load(coupling->p, i);
    return row;
}

/* Moves each probability in turn to its best value, unless all are near enough already. */
static bool sweep(const struct coupling *coupling)
{
    const struct row *p = coupling->p;
    double objective = 0, lowest = INFINITY, highest = -INFINITY;
    for (int64_t i = 0; i < coupling->classes; i++) {
        double slope = q_row(coupling, i).times_p;
        objective += row_load(p, i) * slope;
        lowest = fmin(lowest, slope);
        highest = fmax(highest, slope);
    }
    if (!(fmax(highest - objective, objective - lowest) >= TOLERANCE / (double)coupling->classes))
        return false;

    for (int64_t i = 0; i < coupling->classes; i++) {
        struct q_row row = q_row(coupling, i);
        double step = (objective - row.times_p) / row.diagonal, total = 1 + step;
        objective = (objective + step * (step * row.diagonal + 2 * row.times_p)) / (total * total);
        for (int64_t j = 0; j < coupling->classes; j++)
            row_store(p, j, (row_load(p, j) + (j == i ? step : 0)) / total);
    }
    return true;
}

void reference_couple_pairs(const struct call *call)
{
    struct walk walk;
    for (walk_rows(&walk, call); walk.left > 0; walk_next(&walk)) {
        struct coupling coupling = {&walk.row[1], &walk.row[0], walk.length};
        double first_guess = isnan(row_load(coupling.pairs, 0)) ? NAN : 1 / (double)walk.length;
        for (int64_t i = 0; i < walk.length; i++)
            row_store(coupling.p, i, first_guess);

        int sweeps = 0;
        while (sweeps < MOST_SWEEPS && sweep(&coupling))
            sweeps++;
    }
}
