/* ports.h: a generator as Triton's clients see it. Private to models/.
 *
 *   inputs   text_input               BYTES [1]
 *            stream                   BOOL [1], optional
 *            sampling_parameters      BYTES [1], optional: a JSON object
 *            exclude_input_in_output  BOOL [1], optional
 *   output   text_output              BYTES [1], with one element for each choice */
#pragma once

#include "models/binding.h"
#include "models/generation/output.h"

#define GENERATOR_INPUT_COUNT 4
extern const struct port generator_inputs[GENERATOR_INPUT_COUNT], generator_output;

/* How much of the reply has been put into tensors. */
struct port_reply;

/* Reads the binding's tensors and parameters. It may block. */
MUST_CHECK enum status ports_read_request(struct binding *binding,
                                          struct generation_request *request,
                                          struct port_reply **out, struct error *err);

/* Sets the binding's output to the text that is new since the last call. */
MUST_CHECK enum status ports_write_reply(struct port_reply *reply, struct binding *binding,
                                         struct error *err);
