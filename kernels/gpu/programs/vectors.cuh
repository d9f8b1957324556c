/* vectors.cuh: floats, moved 16 bytes at a time.
 *
 * A program that is bound by memory is written once, over a format, which says what one access
 * moves: a unit. The host picks vectors if every row of the task is dense, aligned and a whole
 * number of them, and single elements otherwise. Softmax alone can split off a row's ends.
 *
 * Fetching a unit and unpacking it are apart, because a thread stalls only when it first uses what
 * it has fetched. So a program fetches all it can, and then unpacks. */
#pragma once

#include "kernels/gpu/programs/functions.cuh"
#include "kernels/gpu/programs/instructions.cuh"

struct alignas(VECTOR_BYTES) vector {
    uint32_t words[4];
};

DEVICE vector &vector_at(char *address)
{
    return *in_global_memory((vector *)address);
}

/* A range-for over these can make nvcc keep them in local memory, which ptxas reports as a stack
 * frame without spills. A loop by index does not. */
template <int count> struct floats {
    float at[count];

    DEVICE float &operator[](int i)
    {
        return at[i];
    }

    static DEVICE floats all(float value)
    {
        floats result;
        UNROLL for (float &each : result.at) each = value;
        return result;
    }
};

/* The low bits of a word, for a 16-bit type. */
DEVICE float widen(uint32_t bits, dtype type)
{
    if (type == DT_F16)
        return __half2float(__ushort_as_half((uint16_t)bits));
    return __uint_as_float(type == DT_BF16 ? bits << 16 : bits);
}

DEVICE uint32_t fetch_float(const char *address, int element_bytes)
{
    return element_bytes == 4 ? *in_global_memory((const uint32_t *)address)
                              : *in_global_memory((const uint16_t *)address);
}

/* In every format, `i` counts units along the view's first row. */
struct element_format {
    static constexpr int width = 1;
    using bits = uint32_t;
    using values = floats<width>;

    static DEVICE dtype type_of(const gpu_view &view)
    {
        return view.dtype;
    }

    static DEVICE gpu_view skip(const gpu_view &view, int64_t i)
    {
        return at(view, i);
    }

    static DEVICE bits fetch(const gpu_view &view, int64_t i)
    {
        return fetch_float(at(view, i).data, view.element_bytes);
    }

    /* A unit that repeats one word. */
    static DEVICE bits bits_from(uint32_t word)
    {
        return word;
    }

    /* A unit that repeats the view's first element. */
    static DEVICE bits fetch_repeated(const gpu_view &view)
    {
        return fetch(view, 0);
    }

    static DEVICE values unpack(bits unit, dtype type)
    {
        return {widen(unit, type)};
    }

    static DEVICE void put(const gpu_view &view, int64_t i, values unit)
    {
        store(at(view, i), unit[0]);
    }
};

template <dtype type> struct vector_format {
    static constexpr int width = type == DT_F32 ? 4 : 8;
    using bits = vector;
    using values = floats<width>;

    static DEVICE dtype type_of(const gpu_view &)
    {
        return type;
    }

    static DEVICE gpu_view skip(gpu_view view, int64_t i)
    {
        view.data += i * VECTOR_BYTES;
        return view;
    }

    static DEVICE bits fetch(const gpu_view &view, int64_t i)
    {
        return vector_at(view.data + i * VECTOR_BYTES);
    }

    static DEVICE bits bits_from(uint32_t word)
    {
        return {{word, word, word, word}};
    }

    static DEVICE bits fetch_repeated(const gpu_view &view)
    {
        uint32_t word = fetch_float(view.data, VECTOR_BYTES / width);
        return bits_from(type == DT_F32 ? word : word | word << 16);
    }

    static DEVICE values unpack(bits unit, dtype)
    {
        values result;
        UNROLL for (int i = 0; i < width; i++) result[i] =
            widen(type == DT_F32 ? unit.words[i % 4] : unit.words[i / 2] >> i % 2 * 16, type);
        return result;
    }

    static DEVICE void put(const gpu_view &view, int64_t i, values unit)
    {
        vector packed;
        UNROLL for (int j = 0; j < 4; j++)
        {
            if constexpr (type == DT_F32)
                packed.words[j] = __float_as_uint(unit[j]);
            else
                packed.words[j] = round_pair<type>(unit[2 * j], unit[2 * j + 1]);
        }
        vector_at(view.data + i * VECTOR_BYTES) = packed;
    }
};

/* Four elements of a type that is known only at run time. */
struct quad_format {
    static constexpr int width = 4;
    using bits = vector;
    using values = floats<width>;

    struct alignas(VECTOR_BYTES / 2) half_vector {
        uint32_t words[2];
    };

    static DEVICE gpu_view skip(gpu_view view, int64_t i)
    {
        view.data += i * (width * view.element_bytes);
        return view;
    }

    static DEVICE bits bits_from(uint32_t word)
    {
        return vector_format<DT_F32>::bits_from(word);
    }

    static DEVICE bits fetch(const gpu_view &view, int64_t i)
    {
        if (view.element_bytes == 4)
            return vector_format<DT_F32>::fetch(view, i);
        half_vector pairs = *in_global_memory((const half_vector *)view.data + i);
        return {{pairs.words[0], pairs.words[1]}};
    }

    static DEVICE values unpack(bits unit, dtype type)
    {
        values result;
        UNROLL for (int i = 0; i < width; i++) result[i] =
            widen(type == DT_F32 ? unit.words[i] : unit.words[i / 2] >> i % 2 * 16, type);
        return result;
    }

    static DEVICE void put(const gpu_view &view, int64_t i, values unit)
    {
        if (view.dtype == DT_F32)
            return vector_format<DT_F32>::put(view, i, unit);

        auto pair = [&](int j) {
            return view.dtype == DT_F16 ? round_pair<DT_F16>(unit[j], unit[j + 1])
                                        : round_pair<DT_BF16>(unit[j], unit[j + 1]);
        };
        *in_global_memory((half_vector *)view.data + i) = {{pair(0), pair(2)}};
    }
};

/* Each calls `visit` with the format of a task whose output is a narrow float. */
template <class Visitor> DEVICE void with_vector_format(const gpu_task &task, Visitor visit)
{
    dtype type = task.operands[SLOT_OUT].first.dtype;
    if (type == DT_F32)
        visit(vector_format<DT_F32>{});
    else if (type == DT_F16)
        visit(vector_format<DT_F16>{});
    else
        visit(vector_format<DT_BF16>{});
}

template <class Visitor> DEVICE void with_format(const gpu_task &task, Visitor visit)
{
    if (task.has_vectors)
        with_vector_format(task, visit);
    else
        visit(element_format{});
}

template <class Format>
DEVICE typename Format::values load_unit(const gpu_view &view, int64_t i, float if_absent = 0)
{
    return is_present(view) ? Format::unpack(Format::fetch(view, i), view.dtype)
                            : Format::values::all(if_absent);
}

/* a = function(a, b), if the function is one of those listed. Only they are compiled in. */
template <function... listed, int count>
DEVICE bool apply_if_listed(function function, floats<count> &a, floats<count> b)
{
    auto apply_to_all = [&](enum function known) {
        UNROLL for (int i = 0; i < count; i++) a[i] = apply(known, a[i], b[i]);
        return true;
    };
    return ((function == listed && apply_to_all(listed)) || ...);
}

/* The few functions that may follow a product. Eight values are a vector of 16-bit ones. */
template <int count> DEVICE floats<count> activate(function activation, floats<count> x)
{
    if (count == 8 && activation == FN_TANH) {
        UNROLL for (float &each : x.at) each = rough_tanh(each);
    } else {
        apply_if_listed<FN_RELU, FN_GELU, FN_GELU_TANH, FN_TANH>(activation, x, x);
    }
    return x;
}

/* What an online softmax subtracts from its terms. While all are -inf, -inf - -inf would be NaN. */
DEVICE float origin_for(float largest)
{
    return largest == -INFINITY ? 0 : largest;
}

constexpr float log2_e = (float)M_LOG2E;
