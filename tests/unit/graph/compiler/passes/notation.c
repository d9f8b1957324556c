#include "tests/unit/graph/compiler/passes/notation.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/macros.h"
#include "graph/ops/quantized.h"
#include "graph/ops/rms_norm.h"
#include "graph/ops/rope.h"
#include "tests/unit/harness.h"

/* Ops and their attributes. A new op needs an entry in the first table, and rows in the second. */

static const struct op *const ops[] = {
    &op_attention, &op_concat,  &op_conv,      &op_cumsum,         &op_embedding,
    &op_expand,    &op_gather,  &op_gather_nd, &op_integer_matmul, &op_layer_norm,
    &op_linear,    &op_matmul,  &op_pad,       &op_pool,           &op_quantized_linear,
    &op_range,     &op_reduce,  &op_reshape,   &op_rms_norm,       &op_rope,
    &op_slice,     &op_softmax, &op_transpose,
};

enum form {
    FORM_NUMBER,
    FORM_WORD,     /* an enum, by its `words` */
    FORM_FUNCTION, /* an enum function */
    FORM_DTYPE,
    FORM_SHAPE,
    FORM_AXES,   /* a bit for each, written as a list */
    FORM_ORDER,  /* a number for each axis */
    FORM_WINDOW, /* a number for each spatial axis */
};

struct attribute {
    const struct op *op;
    const char *name;
    size_t offset; /* in a node */
    enum form form;
    enum dtype dtype; /* how each of its numbers is stored */
    double usual;     /* what it is unless it is written */
    const char *words[8];
};

#define NODE(field) offsetof(struct node, field)
#define KERNEL(field) NODE(attrs.kernel.field)
#define NUMBER(type) .form = FORM_NUMBER, .dtype = DT_##type
#define WORDS(...) .form = FORM_WORD, .dtype = DT_I32, .words = {__VA_ARGS__}
#define FORM(name) .form = FORM_##name, .dtype = DT_I32

static const struct attribute attributes[] = {
    {&op_attention, "scale", KERNEL(attention.scale), NUMBER(F64), .usual = 1},
    {&op_attention, "causal", KERNEL(attention.causal), WORDS("no", "top_left", "bottom_right")},
    {&op_attention, "window_left", KERNEL(attention.window_left), NUMBER(I64), .usual = -1},
    {&op_attention, "window_right", KERNEL(attention.window_right), NUMBER(I64), .usual = -1},
    {&op_attention, "hidden_score", KERNEL(attention.hidden_score), NUMBER(F64)},
    {&op_attention, "hiding_bias", KERNEL(attention.hiding_bias), NUMBER(F64)},
    {&op_attention, "empty_rows_are_nan", KERNEL(attention.empty_rows_are_nan), NUMBER(BOOL)},
    {&op_concat, "axis", KERNEL(axis), NUMBER(I32)},
    {&op_conv, "before", KERNEL(conv.window.axes[0].before), FORM(WINDOW)},
    {&op_conv, "after", KERNEL(conv.window.axes[0].after), FORM(WINDOW)},
    {&op_conv, "stride", KERNEL(conv.window.axes[0].stride), FORM(WINDOW), .usual = 1},
    {&op_conv, "dilation", KERNEL(conv.window.axes[0].dilation), FORM(WINDOW), .usual = 1},
    {&op_conv, "padding", KERNEL(conv.window.padding), WORDS("explicit", "same_upper")},
    {&op_conv, "groups", KERNEL(conv.groups), NUMBER(I32), .usual = 1},
    {&op_conv, "then", KERNEL(conv.activation),
     WORDS("none", "relu", "clamp", "hard_swish", "leaky_relu", "sigmoid", "silu")},
    {&op_conv, "slope", KERNEL(conv.slope), NUMBER(F32)},
    {&op_conv, "residual", KERNEL(conv.residual_place), WORDS("inside", "outside")},
    {&op_conv, "low", KERNEL(conv.low), NUMBER(F64)},
    {&op_conv, "high", KERNEL(conv.high), NUMBER(F64)},
    {&op_cumsum, "axis", KERNEL(cumsum.axis), NUMBER(I32)},
    {&op_cumsum, "reverse", KERNEL(cumsum.reverse), NUMBER(BOOL)},
    {&op_elementwise, "to", NODE(dtype), FORM(DTYPE)},
    {&op_embedding, "epsilon", KERNEL(norm.epsilon), NUMBER(F64), .usual = 1e-5},
    {&op_expand, "shape", NODE(shape), FORM(SHAPE)},
    {&op_gather, "axis", KERNEL(axis), NUMBER(I32)},
    {&op_layer_norm, "epsilon", KERNEL(norm.epsilon), NUMBER(F64), .usual = 1e-5},
    {&op_linear, "then", KERNEL(product.activation), FORM(FUNCTION)},
    {&op_linear, "precision", KERNEL(product.precision), WORDS("auto", "f32", "tf32")},
    {&op_matmul, "then", KERNEL(product.activation), FORM(FUNCTION)},
    {&op_pad, "mode", KERNEL(pad.mode), WORDS("constant", "edge", "reflect", "wrap")},
    {&op_pad, "axes", KERNEL(pad.axes), FORM(AXES)},
    {&op_pad, "shape", NODE(shape), FORM(SHAPE)},
    {&op_pool, "taps", KERNEL(pool.window.axes[0].taps), FORM(WINDOW)},
    {&op_pool, "stride", KERNEL(pool.window.axes[0].stride), FORM(WINDOW), .usual = 1},
    {&op_pool, "dilation", KERNEL(pool.window.axes[0].dilation), FORM(WINDOW), .usual = 1},
    {&op_quantized_linear, "then", KERNEL(product.activation), FORM(FUNCTION)},
    {&op_range, "shape", NODE(shape), FORM(SHAPE)},
    {&op_reduce, "by", KERNEL(reduce.kind), WORDS("sum", "mean", "min", "max", "product")},
    {&op_reduce, "axes", KERNEL(reduce.axes), FORM(AXES)},
    {&op_reshape, "shape", NODE(shape), FORM(SHAPE)},
    {&op_rms_norm, "epsilon", KERNEL(norm.epsilon), NUMBER(F64), .usual = 1e-5},
    {&op_slice, "axis", NODE(attrs.slice.axis), NUMBER(I64)},
    {&op_slice, "step", NODE(attrs.slice.step), NUMBER(I64), .usual = 1},
    {&op_slice, "shape", NODE(shape), FORM(SHAPE)},
    {&op_softmax, "axis", KERNEL(axis), NUMBER(I32)},
    {&op_transpose, "order", NODE(attrs.permutation), FORM(ORDER), .usual = -1},
};

/* How many numbers the attribute has in a node whose operands are known. */
static int count_numbers(const struct attribute *attribute, const struct node *node)
{
    int rank = node->in[0]->shape.rank;
    return attribute->form == FORM_ORDER ? rank : attribute->form == FORM_WINDOW ? rank - 2 : 1;
}

static size_t number_offset(const struct attribute *attribute, int index)
{
    size_t step_bytes = attribute->form == FORM_WINDOW ? sizeof(struct window_axis) : sizeof(int);
    return attribute->offset + (size_t)index * step_bytes;
}

static double get_number(const struct attribute *attribute, const struct node *node, int index)
{
    return element_load_double((const char *)node + number_offset(attribute, index),
                               attribute->dtype, 0);
}

static void set_number(const struct attribute *attribute, struct node *node, int index,
                       double number)
{
    element_store_double((char *)node + number_offset(attribute, index), attribute->dtype, 0,
                         number);
}

/* Reading */

struct reader {
    struct graph *graph;
    const char *at;
    struct definition {
        const char *name;
        struct value *value;
        bool is_output;
    } definitions[32];
    size_t count;
};

#define REQUIRE(reader, condition, what) \
    ck_assert_msg(condition, "expected %s before: %s", what, (reader)->at)

static bool take(struct reader *reader, char mark)
{
    reader->at += strspn(reader->at, " ");
    bool is_there = *reader->at == mark;
    reader->at += is_there;
    return is_there;
}

static void expect(struct reader *reader, char mark)
{
    REQUIRE(reader, take(reader, mark), ((char[]){mark, 0}));
}

/* Empty if no word comes next. */
static const char *read_word(struct reader *reader)
{
    const char *start = reader->at += strspn(reader->at, " ");
    while (isalnum((unsigned char)*reader->at) || *reader->at == '_')
        reader->at++;
    return graph_text(reader->graph, "%.*s", (int)(reader->at - start), start);
}

static double read_number(struct reader *reader)
{
    char *end;
    double number = strtod(reader->at, &end);
    REQUIRE(reader, end > reader->at, "a number");
    reader->at = end;
    return number;
}

static const struct dim *read_dim(struct reader *reader)
{
    struct dim_table *dims = reader->graph->dims;
    const char *word = read_word(reader);
    REQUIRE(reader, *word, "a size");
    const struct dim *dim = isdigit((unsigned char)*word)
                                ? dim_constant(dims, strtol(word, NULL, 10))
                                : graph_symbol(reader->graph, word);
    if (take(reader, '*'))
        return dim_mul(dims, dim, read_dim(reader));
    return take(reader, '+') ? dim_add(dims, dim, read_dim(reader)) : dim;
}

/* The opening bracket has been read. */
static struct dims read_list(struct reader *reader)
{
    struct dims list = {0};
    while (!take(reader, ']')) {
        REQUIRE(reader, list.rank < MAX_RANK, "]");
        list.at[list.rank++] = read_dim(reader);
        take(reader, ',');
    }
    return list;
}

static int function_named(const char *name)
{
    for (int i = 0; i < FN_COUNT; i++)
        if (strcmp(name, i == FN_COPY ? "cast" : function_table[i].name) == 0)
            return i;
    return -1;
}

static int read_choice(struct reader *reader, const struct attribute *attribute)
{
    const char *word = read_word(reader);
    int choice = attribute->form == FORM_DTYPE      ? (int)dtype_from_name(word)
                 : attribute->form == FORM_FUNCTION ? function_named(word)
                                                    : -1;
    for (size_t i = 0; i < COUNT_OF(attribute->words) && attribute->words[i]; i++)
        if (strcmp(word, attribute->words[i]) == 0)
            choice = (int)i;
    REQUIRE(reader, choice >= 0, "another word");
    return choice;
}

static void read_attribute(struct reader *reader, struct node *node)
{
    const char *name = read_word(reader);
    const struct attribute *attribute = attributes;
    while (attribute->op != node->op || strcmp(attribute->name, name) != 0)
        REQUIRE(reader, ++attribute < attributes + COUNT_OF(attributes), "another attribute");
    expect(reader, '=');

    if (!take(reader, '[')) {
        bool is_number = attribute->form == FORM_NUMBER;
        set_number(attribute, node, 0,
                   is_number ? read_number(reader) : read_choice(reader, attribute));
        return;
    }

    struct dims list = read_list(reader);
    if (attribute->form == FORM_SHAPE) {
        node->shape = list;
    } else if (attribute->form == FORM_AXES) {
        unsigned axes = 0;
        for (int i = 0; i < list.rank; i++)
            axes |= 1U << list.at[i]->low;
        set_number(attribute, node, 0, axes);
    } else {
        REQUIRE(reader, list.rank == count_numbers(attribute, node), "a number for each axis");
        for (int i = 0; i < list.rank; i++)
            set_number(attribute, node, i, (double)list.at[i]->low);
    }
}

static void set_usual_attributes(struct node *node)
{
    for (size_t i = 0; i < COUNT_OF(attributes); i++)
        for (int j = 0; attributes[i].op == node->op && j < count_numbers(&attributes[i], node);
             j++)
            set_number(&attributes[i], node, j, attributes[i].usual);

    for (int i = 0; node->op == &op_conv && i < node->in[1]->shape.rank - 2; i++)
        node->attrs.kernel.conv.window.axes[i].taps = (int32_t)node->in[1]->shape.at[i]->low;
}

static bool is_at_attribute(struct reader *reader)
{
    const char *start = reader->at;
    bool is_attribute = *read_word(reader) && take(reader, '=');
    reader->at = start;
    return is_attribute;
}

static struct value *read_value(struct reader *reader);

/* The name and the opening parenthesis have been read. */
static struct value *read_node(struct reader *reader, const char *name)
{
    struct node node;
    memset(&node, 0, sizeof node); /* attributes are compared byte by byte */
    for (size_t i = 0; i < COUNT_OF(ops); i++)
        if (strcmp(name, ops[i]->name) == 0)
            node.op = ops[i];
    if (!node.op) {
        REQUIRE(reader, function_named(name) >= 0, "the name of an op");
        node.op = &op_elementwise;
        node.attrs.kernel.function = function_named(name);
    }

    struct value *inputs[8];
    node.in = inputs;
    do {
        REQUIRE(reader, node.in_count < (int)COUNT_OF(inputs), ")");
        inputs[node.in_count++] = read_value(reader);
    } while (take(reader, ',') && !is_at_attribute(reader));

    set_usual_attributes(&node);
    while (!take(reader, ')')) {
        read_attribute(reader, &node);
        take(reader, ',');
    }
    return graph_add(reader->graph, &node);
}

static struct value *read_value(struct reader *reader)
{
    struct graph *graph = reader->graph;
    if (take(reader, '[')) {
        struct dims list = read_list(reader);
        return graph_sizes(graph, DT_I64, &(struct shape){1, {list.rank}}, list.at);
    }

    const char *start = reader->at;
    if (*start == '-' || isdigit((unsigned char)*start)) {
        double number = read_number(reader);
        bool is_integer = start + strspn(start, "-0123456789") == reader->at;
        return graph_scalar(graph, is_integer ? DT_I64 : DT_F32, number);
    }

    const char *name = read_word(reader);
    if (take(reader, '('))
        return read_node(reader, name);
    if (strcmp(name, "_") == 0)
        return NULL;

    for (size_t i = 0; i < reader->count; i++) {
        if (strcmp(name, reader->definitions[i].name) == 0) {
            reader->definitions[i].is_output = false;
            return reader->definitions[i].value;
        }
    }

    size_t dim_count = graph->dims->count;
    const struct dim *symbol = graph_symbol(graph, name);
    REQUIRE(reader, graph->dims->count == dim_count, "a name that is defined");
    return graph_size(graph, symbol);
}

/* Floats are from -1 to 1, and integers from 0 to 99. */
static struct value *make_constant(struct graph *graph, enum dtype dtype, const struct dims *dims,
                                   uint64_t seed)
{
    struct shape shape = dims_evaluate(dims, NULL);
    struct blob *blob = blob_create((size_t)shape_elements(&shape) * dtype_size(dtype));
    for (int64_t i = 0; i < shape_elements(&shape); i++)
        element_store_double(blob->data, dtype, i,
                             dtype_is_float(dtype) ? random_signed(&seed)
                                                   : (double)(random_next(&seed) % 100));

    struct value *constant = graph_constant(graph, dtype, &shape, blob);
    blob_release(&blob);
    return constant;
}

static struct definition read_statement(struct reader *reader)
{
    const char *first = read_word(reader);
    if (take(reader, '='))
        return (struct definition){first, read_value(reader), .is_output = true};

    bool is_input = strcmp(first, "input") == 0;
    REQUIRE(reader, is_input || strcmp(first, "constant") == 0, "input, constant or =");
    const char *name = read_word(reader);
    enum dtype dtype = dtype_from_name(read_word(reader));
    REQUIRE(reader, dtype != DT_NONE && take(reader, '['), "a type and a shape");

    struct dims shape = read_list(reader);
    struct value *value = is_input ? graph_input(reader->graph, name, dtype, &shape)
                                   : make_constant(reader->graph, dtype, &shape, reader->count);
    return (struct definition){name, value, .is_output = false};
}

struct graph *graph_from_text(const char *text)
{
    struct graph *graph = graph_create(NULL);
    struct reader reader = {.graph = graph, .at = text};
    while (*reader.at) {
        struct definition definition = read_statement(&reader);
        REQUIRE(&reader, definition.value && take(&reader, ';'), "a value and a semicolon");
        ck_assert_msg(graph_is_ok(graph), "%s: %s", definition.name, graph->error.text);
        ck_assert_uint_lt(reader.count, COUNT_OF(reader.definitions));

        definition.value->name = definition.name;
        reader.definitions[reader.count++] = definition;
    }

    for (size_t i = 0; i < reader.count; i++)
        if (reader.definitions[i].is_output)
            graph_output(graph, reader.definitions[i].name, reader.definitions[i].value);
    graph_sweep(graph);
    return graph;
}

/* Printing. A value's note is the name of the statement that has printed it. */

static void print_scalar(FILE *out, double number, enum dtype dtype)
{
    char text[32];
    snprintf(text, sizeof text, "%g", number);
    bool lacks_point = dtype_is_float(dtype) && !text[strspn(text, "-0123456789")];
    fprintf(out, "%s%s", text, lacks_point ? ".0" : "");
}

static void print_source(FILE *out, const struct value *value)
{
    double number;
    if (value_is_scalar(value, &number) && value->shape.rank == 0) {
        print_scalar(out, number, value->dtype);
    } else if (value->name) {
        fputs(value->name, out);
    } else if (value->contents && value_elements(value) <= MAX_RANK && value->shape.rank == 1) {
        struct dims list = {.rank = (int)value_elements(value)};
        memcpy(list.at, value->contents, (size_t)list.rank * sizeof *list.at);
        fputs(dims_text(&list).text, out);
    } else if (value->contents && value->shape.rank == 0 && value->contents[0]->name) {
        fputs(value->contents[0]->name, out);
    } else {
        fprintf(out, "%s%s", dtype_name(value->dtype), dims_text(&value->shape).text);
    }
}

static bool is_usual(const struct attribute *attribute, const struct node *node)
{
    if (attribute->form == FORM_DTYPE)
        return node->attrs.kernel.function != FN_COPY;

    bool is_usual = attribute->form != FORM_SHAPE;
    for (int i = 0; is_usual && i < count_numbers(attribute, node); i++)
        is_usual = get_number(attribute, node, i) == attribute->usual;
    return is_usual;
}

static void print_attribute(FILE *out, const struct attribute *attribute, const struct node *node)
{
    double number = get_number(attribute, node, 0);
    const char *separator = "[";

    fprintf(out, ", %s=", attribute->name);
    switch (attribute->form) {
    case FORM_NUMBER:
        fprintf(out, "%g", number);
        break;
    case FORM_WORD:
        ck_assert((size_t)number < COUNT_OF(attribute->words) && attribute->words[(int)number]);
        fputs(attribute->words[(int)number], out);
        break;
    case FORM_FUNCTION:
        fputs(function_table[(int)number].name, out);
        break;
    case FORM_DTYPE:
        fputs(dtype_name(node->dtype), out);
        break;
    case FORM_SHAPE:
        fputs(dims_text(&node->shape).text, out);
        break;
    case FORM_AXES:
        for (unsigned axes = (unsigned)number; axes; axes &= axes - 1, separator = ",")
            fprintf(out, "%s%d", separator, __builtin_ctz(axes));
        fputc(']', out);
        break;
    case FORM_ORDER:
    case FORM_WINDOW:
        for (int i = 0; i < count_numbers(attribute, node); i++, separator = ",")
            fprintf(out, "%s%g", separator, get_number(attribute, node, i));
        fputc(']', out);
        break;
    }
}

/* What a chain holds in a register, with $0 for its first input. */
static void print_register(FILE *out, const struct chain_attrs *chain, int index)
{
    if (index < CHAIN_NUMBER) {
        fprintf(out, "$%d", index - CHAIN_INPUT);
    } else if (index < CHAIN_RESULT) {
        print_scalar(out, chain->numbers[index - CHAIN_NUMBER], DT_F32);
    } else {
        const struct instruction *instruction = &chain->code[index - CHAIN_RESULT];
        fprintf(out, "%s(", function_table[instruction->function].name);
        print_register(out, chain, instruction->a);
        if (function_table[instruction->function].inputs > 1) {
            fputs(", ", out);
            print_register(out, chain, instruction->b);
        }
        fputc(')', out);
    }
}

static void print_value(FILE *out, const struct value *value)
{
    if (!value || value->note) {
        fputs(value ? value->note : "_", out);
        return;
    }
    const struct node *node = value->producer;
    if (!node) {
        print_source(out, value);
        return;
    }

    int count = node->in_count;
    while (!node->in[count - 1])
        count--;
    fputs(node->op->label ? node->op->label(node) : node->op->name, out);
    for (int i = 0; i < count; i++) {
        fputs(i == 0 ? "(" : ", ", out);
        print_value(out, node->in[i]);
    }

    for (size_t i = 0; i < COUNT_OF(attributes); i++)
        if (attributes[i].op == node->op && !is_usual(&attributes[i], node))
            print_attribute(out, &attributes[i], node);
    if (node->op == &op_chain) {
        const struct chain_attrs *chain = &node->attrs.kernel.chain;
        fputs(", code=", out);
        print_register(out, chain, CHAIN_RESULT + chain->length - 1);
    }
    fputc(')', out);
}

static void print_statement(FILE *out, const char *name, struct value *value)
{
    fprintf(out, "%s = ", name);
    print_value(out, value);
    fputs(";\n", out);
    value->note = (void *)name;
}

char *graph_to_text(struct graph *graph)
{
    char *text;
    size_t size_bytes;
    FILE *out = open_memstream(&text, &size_bytes);
    ck_assert_ptr_nonnull(out);

    int unnamed = 0;
    for (size_t i = 0; i < graph->node_count; i++) {
        struct value *value = graph->nodes[i]->out[0];
        if (value->uses > 1)
            print_statement(out, value->name ? value->name : graph_text(graph, "t%d", ++unnamed),
                            value);
    }
    for (size_t i = 0; i < graph->contract->output_count; i++)
        print_statement(out, graph->contract->outputs[i].name, graph->outputs[i]);

    fclose(out);
    graph_sweep(graph); /* clears the notes */
    return text;
}
