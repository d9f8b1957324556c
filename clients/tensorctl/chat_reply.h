/* chat_reply.h: shows a chat completion as its events come. */
#pragma once

#include <stdio.h>

#include "clients/tensorctl/call.h"

/* Sends the call, whose body asks for a stream. The reply's content goes to standard output and is
 * appended to `content`, and its reasoning goes to standard error. If it `may_be_stopped`, SIGINT
 * ends the reply, which is no failure. */
MUST_CHECK enum status chat_reply_show(struct server_call *call, bool may_be_stopped,
                                       struct bytes *content, struct error *err);

/* Prints a text that must not steer a terminal, even by way of a pipe. Of the control characters,
 * line feeds and tabs stay, carriage returns go, and the others become U+FFFD. */
void chat_print(FILE *stream, struct text text);
