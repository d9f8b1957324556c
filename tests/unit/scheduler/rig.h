/* rig.h: a scheduler on one or two fake devices, with one queue and one program.
 *
 * The devices' gates start closed. They hold a stream, so that each test decides what is queued
 * when. Each test has a process, and so these variables, to itself. */
#pragma once

#include <semaphore.h>

#include "scheduler/batcher.h"
#include "tests/unit/fake_device.h"
#include "tests/unit/harness.h"

/* A row of this model costs 2 * WIDTH * WIDTH operations, more than the least worth of a token. */
#define WIDTH 724
#define BATCH_ROWS 8

struct test_job {
    struct job job;
    struct task task;
    sem_t ended;
    atomic_int endings;
};

extern struct fake_device fake, twin;
extern struct scheduler *scheduler;
extern struct queue *queue;
extern struct program *program;
extern struct arena arena;

/* On the fake alone, or with a count of 2 on the twin too. Each batch makes `layers` launches. */
void start(int streams, int layers);
void start_devices(size_t count, int streams, int layers);

/* Also checks that every accepted job has ended exactly once. */
void finish(void);

struct program *compile_layers(int layers);

/* On the devices that were started, unless the policy names others. */
struct queue *add_queue(struct queue_policy policy);

/* The next job, which a test may change before it enqueues it. All have the same first rows. */
struct test_job *prepare(struct program *with, int64_t rows);
struct test_job *enqueue(struct queue *to, struct test_job *job);

struct test_job *submit(int64_t rows);
struct test_job *submit_to(struct queue *to, struct program *with, int64_t rows);
struct test_job *submit_ranked(int64_t rows, uint64_t priority);

/* Submits one row, and returns once that many of the fake's streams are at its gate. */
struct test_job *occupy_stream(int busy_streams);

/* Waits for the job to end. */
enum status outcome(struct test_job *job);

/* Of the fake's launches, from 0. */
int64_t rows_of_launch(size_t index);
