/* dft.c: a fast Fourier transform of any length, in FP64, which KISS FFT's packages lack.
 *
 * A length whose prime factors are small takes one pass for each, in Stockham's order, which needs
 * no shuffle. Any other becomes a convolution with a chirp, at a length that suits (Bluestein). */
#include "kernels/reference/dft.h"

#include <math.h>
#include <string.h>

#include "base/macros.h"
#include "kernels/reference/reference.h"

/* A pass costs its radix for each number. Past this, the chirp's two longer transforms are less. */
#define LARGEST_RADIX 31

struct phasor {
    double re, im;
};

struct transform {
    int64_t length;        /* N */
    int64_t size;          /* of the passes: N, or with a chirp 2N - 1 to 3N */
    struct phasor *roots;  /* [size] of unity */
    struct phasor *chirp;  /* [N], if the size is not N */
    struct phasor *filter; /* [size]: the transform of the chirp's conjugate */
    struct phasor *rest;   /* [2 size] */
};

static struct phasor plus(struct phasor a, struct phasor b)
{
    return (struct phasor){a.re + b.re, a.im + b.im};
}

static struct phasor minus(struct phasor a, struct phasor b)
{
    return (struct phasor){a.re - b.re, a.im - b.im};
}

static struct phasor times(struct phasor a, struct phasor b)
{
    return (struct phasor){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

static struct phasor conjugate(struct phasor a)
{
    return (struct phasor){a.re, -a.im};
}

/* exp(-2 pi i k / n), which is exact at the quarters. */
static struct phasor root_of_unity(int64_t k, int64_t n)
{
    double angle = M_PI_2 * (double)(4 * k % n) / (double)n;
    struct phasor root = {cos(angle), -sin(angle)};
    for (int64_t quarters = 4 * k / n; quarters > 0; quarters--)
        root = (struct phasor){root.im, -root.re};
    return root;
}

/* 0 if n has no factor up to LARGEST_RADIX. */
static int64_t radix_of(int64_t n)
{
    if (n % 4 == 0)
        return 4;
    for (int64_t radix = 2; radix <= LARGEST_RADIX; radix++)
        if (n % radix == 0)
            return radix;
    return 0;
}

/* The least that is long enough of the powers of 2, and 3 times those. */
static int64_t size_for_chirp(int64_t length)
{
    int64_t size = 4;
    while (size < 2 * length - 1)
        size *= 2;
    return size / 4 * 3 >= 2 * length - 1 ? size / 4 * 3 : size;
}

static struct transform transform_of(const struct call *call)
{
    int axis = call->in[0].shape.rank - 2;
    int64_t length = MAX(call->in[0].shape.dims[axis], call->out[0].shape.dims[axis]);
    struct phasor *room = call->out[1].data;

    int64_t left = length;
    for (int64_t radix; (radix = radix_of(left)) != 0;)
        left /= radix;

    int64_t size = left == 1 ? length : size_for_chirp(length);
    return (struct transform){.length = length,
                              .size = size,
                              .roots = room,
                              .filter = room + size,
                              .rest = room + 2 * size,
                              .chirp = room + 4 * size};
}

/* y = the transform of the `radix` numbers that lie `apart` in x. */
static void butterfly(const struct transform *transform, int64_t radix, struct phasor *y,
                      const struct phasor *x, int64_t apart)
{
    if (radix == 4) {
        struct phasor even = plus(x[0], x[2 * apart]), odd = plus(x[apart], x[3 * apart]);
        struct phasor real = minus(x[0], x[2 * apart]), turned = minus(x[apart], x[3 * apart]);
        turned = (struct phasor){turned.im, -turned.re};
        y[0] = plus(even, odd);
        y[1] = plus(real, turned);
        y[2] = minus(even, odd);
        y[3] = minus(real, turned);
        return;
    }

    for (int64_t k = 0; k < radix; k++) {
        y[k] = x[0];
        for (int64_t j = 1, turn = k; j < radix; j++, turn += turn + k < radix ? k : k - radix)
            y[k] = plus(y[k], times(x[j * apart], transform->roots[turn * apart]));
    }
}

/* Transforms x, with as much again at `spare`. Returns the one of them that holds the result. */
static struct phasor *run_passes(const struct transform *transform, struct phasor *x,
                                 struct phasor *spare)
{
    for (int64_t done = 1; done < transform->size;) {
        int64_t radix = radix_of(transform->size / done);
        int64_t apart = transform->size / radix;

        for (int64_t start = 0; start < apart; start += done) {
            for (int64_t i = 0; i < done; i++) {
                struct phasor y[LARGEST_RADIX];
                butterfly(transform, radix, y, x + start + i, apart);
                for (int64_t k = 0; k < radix; k++)
                    spare[start * radix + k * done + i] = times(y[k], transform->roots[start * k]);
            }
        }

        struct phasor *used = x;
        x = spare;
        spare = used;
        done *= radix;
    }
    return x;
}

void dft_fill_tables(const struct call *call)
{
    struct transform transform = transform_of(call);
    int64_t length = transform.length, size = transform.size;
    for (int64_t k = 0; k < size; k++)
        transform.roots[k] = root_of_unity(k, size);
    if (size == length)
        return;

    struct phasor *taps = memset(transform.rest, 0, (size_t)size * sizeof *taps);
    for (int64_t k = 0, square = 0; k < length; square = (square + 2 * k++ + 1) % (2 * length)) {
        transform.chirp[k] = root_of_unity(square, 2 * length);
        taps[k] = taps[(size - k) % size] = conjugate(transform.chirp[k]);
    }

    const struct phasor *spectrum = run_passes(&transform, taps, taps + size);
    for (int64_t k = 0; k < size; k++)
        transform.filter[k] = times(spectrum[k], (struct phasor){1 / (double)size, 0});
}

/* x has room for twice the size. The conjugate of a conjugate's transform is the inverse one. */
static const struct phasor *transform_row(const struct transform *transform, struct phasor *x)
{
    int64_t length = transform->length, size = transform->size;
    if (size == length)
        return run_passes(transform, x, x + size);

    for (int64_t k = 0; k < size; k++)
        x[k] = k < length ? times(x[k], transform->chirp[k]) : (struct phasor){0};
    const struct phasor *y = run_passes(transform, x, x + size);
    for (int64_t k = 0; k < size; k++)
        x[k] = conjugate(times(y[k], transform->filter[k]));
    y = run_passes(transform, x, x + size);
    for (int64_t k = 0; k < length; k++)
        x[k] = times(conjugate(y[k]), transform->chirp[k]);
    return x;
}

/* Part 0 holds the real numbers of a row, and part 1 the imaginary ones. */
static struct row part_of_row(const struct tensor *view, int64_t row, int part)
{
    int axis = view->shape.rank - 2;
    if (part >= view->shape.dims[axis + 1])
        return (struct row){0};
    return (struct row){view->data, view->dtype,
                        tensor_offset(view, axis, row) + part * view->strides[axis + 1],
                        view->strides[axis]};
}

size_t dft_row_bytes(const struct call *call)
{
    return 2 * (size_t)transform_of(call).size * sizeof(struct phasor);
}

void dft_transform_rows(const struct call *call, int64_t begin, int64_t end, void *memory)
{
    struct transform transform = transform_of(call);
    struct phasor *x = memory ? memory : transform.rest;
    int axis = call->in[0].shape.rank - 2;
    int64_t given = call->in[0].shape.dims[axis], wanted = call->out[0].shape.dims[axis];
    double sign = call->attrs->dft.is_inverse ? -1 : 1;
    double scale = call->attrs->dft.is_inverse ? 1 / (double)transform.length : 1;

    for (int64_t row = begin; row < end; row++) {
        struct row re = part_of_row(&call->in[0], row, 0), im = part_of_row(&call->in[0], row, 1);
        for (int64_t k = 0; k < given; k++)
            x[k] = (struct phasor){row_load(&re, k), sign * row_load_or_zero(&im, k)};
        for (int64_t k = given; k < transform.length; k++)
            x[k] = conjugate(x[transform.length - k]);

        const struct phasor *y = transform_row(&transform, x);
        re = part_of_row(&call->out[0], row, 0);
        im = part_of_row(&call->out[0], row, 1);
        for (int64_t k = 0; k < wanted; k++) {
            row_store(&re, k, y[k].re * scale);
            if (im.dtype != DT_NONE)
                row_store(&im, k, y[k].im * sign * scale + 0.0); /* -0 would turn a phase over */
        }
    }
}

void reference_dft(const struct call *call)
{
    struct shape rows = call->out[0].shape;
    rows.rank -= 2;
    dft_fill_tables(call);
    dft_transform_rows(call, 0, shape_elements(&rows), NULL);
}
