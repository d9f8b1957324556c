/* elementwise.c: chains, and single functions as chains of one. A unit is a tile.
 *
 * A chain is interpreted a tile at a time: a register is a tile of floats in L1, and an instruction
 * is one call of a micro-kernel. So memory is passed over once, however long the chain is. */
#include "kernels/cpu/drivers.h"
#include "kernels/cpu/stream.h"
#include "kernels/cpu/tiles.h"
#include "kernels/reference/reference.h"

/* How many times longer an element takes in the reference. */
#define REFERENCE_SLOWNESS 20

struct chain_scratch {
    float registers[CHAIN_REGISTERS][TILE_ELEMENTS];
};
_Static_assert(sizeof(struct chain_scratch) <= SCRATCH_BYTES, "the registers must fit");

struct machine {
    const struct isa *isa;
    struct chain_scratch *scratch;
    struct tiles tiles; /* of y, and then of each input */
    const float *registers[CHAIN_REGISTERS];
    struct block loaded[CHAIN_MAX_INPUTS]; /* what the inputs' registers hold */
};

/* Whether the micro-kernels give the call's result. */
static bool fits_floats(const struct call *call)
{
    enum function function = call->attrs->function;
    enum dtype y = call->out[0].dtype;
    if (function == FN_COPY && (y == call->in[0].dtype || y == DT_F32))
        return true;
    if (function == FN_COPY && (y == DT_U8 || y == DT_I8))
        return is_narrow_float(call->in[0].dtype);
    if (function == FN_WHERE)
        return y == DT_F32;

    bool is_narrow = is_narrow_float(y);
    for (int i = 0; i < function_table[function].inputs; i++)
        is_narrow &= is_narrow_float(call->in[i].dtype);
    return is_narrow;
}

static void cut_call(struct tiles *tiles, const struct call *call)
{
    struct tensor views[1 + CHAIN_MAX_INPUTS] = {call->out[0]};
    int inputs = 0;
    for (; inputs < call->in_count && tensor_is_present(&call->in[inputs]); inputs++)
        views[1 + inputs] = tensor_broadcast(&call->in[inputs], &call->out[0].shape);
    tiles_init(tiles, views, 1 + inputs);
}

static void machine_init(struct machine *machine, const struct share *share)
{
    *machine = (struct machine){.isa = share->isa, .scratch = share->scratch};
    cut_call(&machine->tiles, share->call);
    tiles_seek(&machine->tiles, share->begin);
}

/* The tile itself if it is dense floats, and otherwise a register's scratch in its shape. */
static struct block stage(const struct machine *machine, struct block tile, int index)
{
    if (tile.dtype == DT_F32 && block_is_dense(&tile))
        return tile;
    return block_of_floats(machine->scratch->registers[index], tile.rows, tile.columns,
                           tile.columns);
}

/* An input that broadcasts is often the same in the next tile, and then stays where it is. */
static void load_inputs(struct machine *machine)
{
    for (int i = 0; i < machine->tiles.walk.view_count - 1; i++) {
        struct block tile = tiles_block(&machine->tiles, 1 + i);
        struct block *loaded = &machine->loaded[i];
        if (tile.data == loaded->data && tile.rows <= loaded->rows &&
            tile.columns == loaded->columns)
            continue;

        struct block staged = stage(machine, tile, CHAIN_INPUT + i);
        block_copy(machine->isa, staged, tile);
        machine->registers[CHAIN_INPUT + i] = staged.data;
        *loaded = tile;
    }
}

static void load_number(struct machine *machine, const struct chain_attrs *chain, int index)
{
    if (index < CHAIN_NUMBER || index >= CHAIN_RESULT)
        return;

    float number = (float)chain->numbers[index - CHAIN_NUMBER];
    float *tile = machine->scratch->registers[index];
    machine->isa->fill(tile, &number, machine->tiles.height * machine->tiles.width);
    machine->registers[index] = tile;
}

static bool is_mapped(enum function function)
{
    for (size_t i = 0; i < COUNT_OF(mapped_functions); i++)
        if (function == mapped_functions[i])
            return true;
    return false;
}

/* Each element equals the next, which memcmp() finds out with vectors. */
static bool holds_only(const float *row, int64_t length, float number)
{
    return row[0] == number && memcmp(row, row + 1, (size_t)(length - 1) * sizeof *row) == 0;
}

static void execute(const struct machine *machine, struct instruction at, float *y, int64_t length)
{
    const float *const *registers = machine->registers;
    const float *a = registers[at.a];
    const float *b = function_table[at.function].inputs > 1 ? registers[at.b] : NULL;

    if (at.function == FN_WHERE) {
        machine->isa->choose(y, a, b, registers[CHAIN_INPUT + 2], length);
    } else if (is_mapped(at.function)) {
        machine->isa->map(&(struct row_map){at.function, y, a, b, 1}, length);
    } else if (at.function == FN_POW && b && holds_only(b, length, 2)) {
        machine->isa->map(&(struct row_map){FN_MUL, y, a, a, 1}, length);
    } else {
        /* The rest are rare in models. */
        for (int64_t i = 0; i < length; i++) {
            float second = b ? b[i] : 0;
            y[i] = at.function == FN_POW && second == 2
                       ? a[i] * a[i]
                       : (float)apply_real(at.function, a[i], second);
        }
    }
}

static void interpret(const struct share *share, const struct chain_attrs *chain)
{
    struct machine machine;
    machine_init(&machine, share);
    for (int i = 0; i < chain->length; i++) {
        load_number(&machine, chain, chain->code[i].a);
        load_number(&machine, chain, chain->code[i].b);
    }

    int last = chain->length - 1;
    for (int64_t unit = share->begin; unit < share->end; unit++, tiles_next(&machine.tiles)) {
        struct block target = tiles_block(&machine.tiles, 0);
        struct block y = stage(&machine, target, CHAIN_RESULT + last);
        load_inputs(&machine);

        for (int i = 0; i <= last; i++) {
            float *result = i < last ? machine.scratch->registers[CHAIN_RESULT + i] : y.data;
            execute(&machine, chain->code[i], result, y.rows * y.columns);
            machine.registers[CHAIN_RESULT + i] = result;
        }
        block_copy(share->isa, target, y);
    }
}

/* Within one type, elements move bit for bit. Between two, they pass through floats. */
static void copy(const struct share *share)
{
    struct machine machine;
    machine_init(&machine, share);

    for (int64_t unit = share->begin; unit < share->end; unit++, tiles_next(&machine.tiles)) {
        struct block y = tiles_block(&machine.tiles, 0);
        struct block x = tiles_block(&machine.tiles, 1);
        if (x.dtype != y.dtype && !block_has_float_rows(&y))
            x = block_read(share->isa, x, machine.scratch->registers[CHAIN_INPUT]);
        block_copy(share->isa, y, x);
    }
}

static struct tensor tensor_of(struct block block)
{
    return (struct tensor){block.data, .dtype = block.dtype,
                           .shape = {2, {block.rows, block.columns}},
                           .strides = {block.stride, block.step}};
}

/* Integers, truths and FP64 go to the reference a tile at a time, and so at least get threads. */
static void delegate(const struct share *share)
{
    struct machine machine;
    machine_init(&machine, share);

    struct tensor in[FUNCTION_MAX_INPUTS] = {0}, out;
    struct call part = *share->call;
    part.in = in;
    part.out = &out;
    for (int64_t unit = share->begin; unit < share->end; unit++, tiles_next(&machine.tiles)) {
        out = tensor_of(tiles_block(&machine.tiles, 0));
        for (int i = 0; i < machine.tiles.walk.view_count - 1; i++)
            in[i] = tensor_of(tiles_block(&machine.tiles, 1 + i));
        reference_elementwise(&part);
    }
}

static struct workload measure_tiles(const struct share *whole)
{
    struct tiles tiles;
    cut_call(&tiles, whole->call);
    return workload_of_elements(tiles.count, shape_elements(&whole->call->out[0].shape));
}

static struct workload measure_function(const struct share *whole)
{
    struct workload load = measure_tiles(whole);
    load.unit_cost *= fits_floats(whole->call) ? 1 : REFERENCE_SLOWNESS;
    return load;
}

static void compute_function(const struct share *share)
{
    enum function function = share->call->attrs->function;
    struct instruction only = {(uint8_t)function, CHAIN_INPUT, CHAIN_INPUT + 1};
    if (!fits_floats(share->call))
        delegate(share);
    else if (function == FN_COPY)
        copy(share);
    else
        interpret(share, &(struct chain_attrs){.code = {only}, .length = 1});
}

static struct workload measure_chain(const struct share *whole)
{
    struct workload load = measure_tiles(whole);
    load.unit_cost *= (1 + whole->call->attrs->chain.length) / 2.0;
    return load;
}

static void compute_chain(const struct share *share)
{
    interpret(share, &share->call->attrs->chain);
}

enum status elementwise_run(const struct isa *isa, const struct launch *launch, struct error *err)
{
    return stream_run(&(struct driver){measure_function, compute_function}, isa, launch, err);
}

enum status chain_run(const struct isa *isa, const struct launch *launch, struct error *err)
{
    return stream_run(&(struct driver){measure_chain, compute_chain}, isa, launch, err);
}
